# shellcheck shell=bash
# Stages 6 to 8 on the features in exp/FRONTEND. docs/pprlm.md describes them.
# shellcheck disable=SC2154  # run.sh defines the lists of sets

# --phones.lattice-dir, --phones.recogniser-dir and the DNN apply to the PLP front end only.
_imports_lattices() { [[ $1 == plp && -n $(setting phones.lattice-dir) ]]; }
_imports_recognisers() { [[ $1 == plp && -n $(setting phones.recogniser-dir) ]]; }
_trains_phone_net() { [[ $1 == plp && -n $(setting phone-corpus-dir) && $(setting phones.net) == true ]]; }

# train_recognisers FRONTEND
train_recognisers() {
  local dir=exp/$1 plan_options=() training_options=()
  select_frontend "$1"
  if _imports_lattices "$1"; then
    return
  elif _imports_recognisers "$1"; then
    local set segments=()
    for set in train dev $test_sets; do segments+=("exp/segments/$set"); done
    step steps/copy_recognisers.py "$dir/frontend" "${segments[@]}" "$dir/recognisers"
    return
  fi

  if [[ -n $(setting phone-corpus-dir) ]]; then
    # The plan changes with the training set only if their shared speakers do, so the cache keeps the models.
    step steps/prepare_phone_corpus.py exp/segments/{phones,train} "$dir/phone_corpus_plan"
    iterate --threads steps/train_recognisers.py "$dir"/{phone_corpus_plan,feats/phones,frontend,gaussian_recognisers}
    plan_options=("--phone-corpus-plan=$dir/phone_corpus_plan")
    training_options=("--pretrained-dir=$dir/gaussian_recognisers")
  fi
  if _trains_phone_net "$1"; then
    step --threads --mem 4G steps/train_phone_net.py "$dir/phone_corpus_plan" exp/segments/phones \
      "$dir"/{feats/phones,frontend,gaussian_recognisers,hybrid_recognisers}
    training_options=("--pretrained-dir=$dir/hybrid_recognisers")
  fi
  step --threads steps/prepare_recognisers.py "${plan_options[@]}" "$segments_dir/train" "$dir"/{frontend,phone_plan}
  iterate --threads steps/train_recognisers.py "${training_options[@]}" \
    "$dir"/{phone_plan,feats/train,frontend,recognisers}
}

# decode_lattices FRONTEND
decode_lattices() {
  local dir=exp/$1 set segments=()
  select_frontend "$1"
  if _imports_lattices "$1"; then
    for set in train dev $test_sets; do segments+=("exp/segments/$set"); done
    step steps/import_lattices.py "${segments[@]}" "$dir/imported"
  else
    map --sets "train dev $test_sets" steps/decode_lattices.py \
      "$dir/feats/SET" "$segments_dir/SET" "$dir"/{frontend,recognisers,lattices/SET}
  fi
}

# train_pprlm FRONTEND NAME
train_pprlm() {
  local dir=exp/$1 name=$2
  select_frontend "$1"
  local phones_dir=$dir/recognisers count_options=("--lattices=$dir/lattices/SET") ngram_options=()
  local counted_sets=("$segments_dir/train" "$dir/counts/train" "$segments_dir/dev" "$dir/counts/dev")
  if _imports_lattices "$1"; then
    phones_dir=$dir/imported count_options=() ngram_options=(--imported=true)
  fi
  map --sets "train dev $test_sets" steps/count_ngrams.py \
    "${count_options[@]}" "$segments_dir/SET" "$phones_dir" "$dir/counts/SET"
  if (($(setting pprlm.groups) > 1)); then
    step steps/group_speakers.py \
      "$segments_dir/train" "$dir/feats/train" "$segments_dir/dev" "$dir"/{feats/dev,frontend,speaker_groups}
    ngram_options+=("--speaker-groups=$dir/speaker_groups")
  fi
  step --mem 4G --threads steps/train_ngrams.py "${ngram_options[@]}" \
    "$phones_dir" "${counted_sets[@]}" "$dir/ngrams"
  step --mem 6G --threads steps/train_pprlm.py "--name=$name" \
    "$dir"/{ngrams,frontend,feats/dev} "${counted_sets[@]}" "exp/systems/$name"
  map --sets "$test_sets" steps/extract_ngram_vectors.py \
    exp/segments/SET "$dir"/{counts/SET,ngrams/extractor,ngram_vectors/SET}
  score_test_sets "$name" steps/score_ngram_counts.py "$dir/ngrams/extractor" -- "$dir/counts/SET"

  # Whether there is a DNN depends on the data: the phone corpus may be too small for one.
  if [[ $(setting pprlm.bottleneck-svm) == true ]] && ! _imports_lattices "$1" &&
    { _trains_phone_net "$1" || _imports_recognisers "$1"; } &&
    "$(setting python)" "$LIDREC_RECIPE/steps/has_phone_net.py" "$dir/recognisers"; then
    _train_bottleneck_svm "$dir"
  fi
}

# Stages 1 to 4 again, with the DNN of the recognizers in directory $1 as the front end.
_train_bottleneck_svm() {
  step steps/make_bottleneck_frontend.py "$1"/{recognisers,frontend} exp/bottleneck/frontend
  map --sets "$sets" steps/make_bottleneck_feats.py "$1/feats/SET" exp/bottleneck/{frontend,feats/SET}
  [[ -z $unlabelled ]] || make_feats bottleneck "$unlabelled"
  train_ubm bottleneck
  compute_posteriors bottleneck
  extract_supervectors bottleneck
  train_gmm_svm bottleneck bottleneck_gmm_svm --svm.experiments=false
}
