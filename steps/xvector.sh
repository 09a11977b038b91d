# shellcheck shell=bash
# The x-vector systems of stage 9. run.sh sources this file.
# shellcheck disable=SC2154  # run.sh defines the lists of sets

# train_xvectors FRONTEND NAME: train the system NAME, under exp/NAME, on the frames in exp/FRONTEND/feats.
train_xvectors() {
  local frontend_dir=exp/$1/frontend extractor_dir=exp/$2/extractor
  select_frontend "$1"
  step --threads --gpu --num-gpus "$(setting xvector.num-processes)" --mem 8G steps/train_xvector_extractor.py \
    "$segments_dir"/{train,dev} "exp/$1"/feats/{train,dev} "$frontend_dir" "$extractor_dir"
  map --sets "$sets" steps/extract_xvectors.py \
    "$segments_dir/SET" "exp/$1/feats/SET" "$frontend_dir" "$extractor_dir" "exp/$2/vectors/SET"
  step --threads --mem 4G steps/train_xvector_backend.py "--name=$2" \
    "$segments_dir"/{train,dev} "exp/$2"/vectors/{train,dev} "$frontend_dir" "$extractor_dir" "exp/systems/$2"
  score_system "$2" "exp/$2/vectors/SET"
}
