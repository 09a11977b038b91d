# shellcheck shell=bash
# The parts of stage 9 that are particular to a pretrained encoder. run.sh sources this file.
# shellcheck disable=SC2154  # run.sh defines the lists of sets

# Fetch the encoder, fit its front end, and write each set's frames and statistics to exp/encoder/feats.
encode_sets() {
  local set encoded_sets="$sets $unlabelled" segments_dirs=()
  [[ $(setting pretrained.pprlm) == false ]] || encoded_sets+=" $phones"
  for set in $encoded_sets; do segments_dirs+=("exp/segments/$set"); done
  step --here steps/fetch_encoder.py exp/encoder/network
  step --threads --gpu --mem 8G steps/make_encoder_frontend.py exp/segments/train exp/encoder/{network,frontend}
  step --mem 4G steps/select_segments.py "--copies=$(setting pretrained.copies)" \
    "${segments_dirs[@]}" exp/encoder/segments
  make_feats encoder "$encoded_sets" --gpu --mem 8G
}

# Train and score the systems on statistics that are summed over time.
train_pooled_systems() {
  local name
  map --sets "$sets" steps/pool_states.py exp/encoder/{segments/SET,feats/SET,frontend,pooled/SET}
  step --threads --mem 8G steps/train_pooled_backends.py \
    exp/encoder/{segments,pooled}/{train,dev} exp/encoder/frontend exp/systems/encoder_pooled
  score_system encoder_pooled exp/encoder/pooled/SET

  for name in bigram covariance; do
    map --sets "$sets" steps/pool_states.py "--statistics=$name" \
      exp/encoder/{segments/SET,feats/SET,frontend,"$name"/SET}
    step --threads --mem 8G steps/train_frame_pair_svm.py \
      exp/encoder/{segments,"$name"}/{train,dev} exp/encoder/frontend "exp/systems/encoder_$name"
    score_system "encoder_$name" "exp/encoder/$name/SET"
  done
}
