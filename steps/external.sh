# shellcheck shell=bash
# The user's own features (--feats) and embeddings (--embeddings), under exp/external. run.sh sources this file.
# shellcheck disable=SC2154  # begin and run.sh define the variables

# Call this after stage 0. It removes from $systems those that have no input, and sets these variables:
#   has_audio      false if the run has external input, and a data directory lists no audio
#   frontends      the front ends of stages 2 to 5, by their directories under exp/
#   segment_flags  the flags of make_segments.py that omit the segments that no system could use
# shellcheck disable=SC2034  # run.sh reads the variables
select_inputs() {
  local set name usable_systems=()
  has_audio=true frontends=() segment_flags=()
  for name in $(setting feats-names); do frontends+=("external/feats/$name"); done
  if [[ -n $(setting feats)$(setting embeddings) ]]; then
    for set in $sets; do
      [[ ! -f $data_dir/$set/utt2spk || -f $data_dir/$set/wav.scp ]] || has_audio=false
    done
  fi
  if [[ $has_audio == true ]]; then
    frontends=(mfcc "${frontends[@]}")
  else
    for name in gmm_svm ivector; do
      if ((${#frontends[@]})) && uses "$name"; then usable_systems+=("$name"); fi
    done
    systems=${usable_systems[*]}
    segment_flags+=(--augment.copies=0)
  fi
  [[ -n $systems ]] || segment_flags+=(--segments.max-per-speaker=0)
}

# Cut the recipe's chunks from each table of --feats.
import_feats() {
  local set name segments_dirs=() inputs=()
  [[ -n $(setting feats) ]] || return 0
  for set in $sets; do
    segments_dirs+=("exp/segments/$set")
    inputs+=("exp/external/segments/$set" "exp/speech/$set")
  done
  step steps/select_segments.py "${segments_dirs[@]}" exp/external/segments
  for name in $(setting feats-names); do
    step steps/make_external_frontend.py "--name=$name" "${inputs[@]}" "exp/external/feats/$name/frontend"
    map --sets "$sets" steps/import_feats.py "--name=$name" \
      exp/external/segments/SET exp/speech/SET "exp/external/feats/$name"/{frontend,feats/SET}
  done
}

# train_on_embeddings NAME: train and score the system of a table of --embeddings.
train_on_embeddings() {
  local set inputs=() vectors_dir=exp/external/embeddings/$1
  for set in $sets; do inputs+=("exp/segments/$set"); done
  step steps/import_embeddings.py "--name=$1" "${inputs[@]}" "$vectors_dir"
  step --threads --mem 4G steps/train_embedding_backend.py "--name=$1" \
    exp/segments/{train,dev} "$vectors_dir"/{train,dev} "exp/systems/$1"
  score_system "$1" "$vectors_dir/SET"
}
