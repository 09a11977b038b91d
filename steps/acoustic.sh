# shellcheck shell=bash
# Stages 1 to 5 for any front end, whose files are under exp/FRONTEND. run.sh sources this file.
# shellcheck disable=SC2154  # run.sh defines the lists of sets

# select_frontend FRONTEND: set the variables that depend on FRONTEND.
#   segments_dir   the parent of the segment lists; the encoder has fewer perturbed copies, and --feats none
#   system_prefix  what precedes the names of its systems
#   system_flags   the flags of the steps that train them
select_frontend() {
  segments_dir=exp/segments system_prefix="" system_flags=("--feature-name=${1##*/}")
  if [[ $1 == external/* ]]; then
    segments_dir=exp/external/segments system_prefix=${1##*/}_
    system_flags+=(--exportable=false)
  elif [[ $1 == encoder ]]; then
    segments_dir=exp/encoder/segments
  fi
}

# make_feats FRONTEND "SETS" [resource options]
make_feats() {
  select_frontend "$1"
  local arguments=("$segments_dir/SET" "exp/$1/frontend" "exp/$1/feats/SET") set other_sets=()
  for set in $2; do
    [[ $set == phones ]] || other_sets+=("$set")
  done
  map "${@:3}" --sets "${other_sets[*]}" steps/make_feats.py "${arguments[@]}"
  # The phone corpus is never scored, so its features need not equal those of identify to the last bit.
  if [[ " $2 " == *" phones "* ]]; then
    map "${@:3}" --sets phones steps/make_feats.py --compress=true "${arguments[@]}"
  fi
}

# train_ubm FRONTEND [--option=value...]
train_ubm() {
  local set inputs=()
  select_frontend "$1"
  for set in $ubm_sets; do
    [[ $set != train && $1 == external/* ]] || inputs+=("$segments_dir/$set" "exp/$1/feats/$set")
  done
  iterate --threads --mem 4G steps/train_ubm.py "${@:2}" "exp/$1/frontend" "${inputs[@]}" "exp/$1/ubm"
}

# compute_posteriors FRONTEND
compute_posteriors() {
  map --sets "$sets" steps/compute_posteriors.py "exp/$1"/{feats/SET,frontend,ubm,posteriors/SET}
}

# extract_supervectors FRONTEND
extract_supervectors() {
  select_frontend "$1"
  local arguments=("$segments_dir/SET" "exp/$1"/{feats/SET,posteriors/SET,frontend,ubm,supervectors/SET})
  map --sets train steps/extract_supervectors.py --training-set=true "${arguments[@]}"
  map --sets "dev $test_sets" steps/extract_supervectors.py "${arguments[@]}"
}

# train_gmm_svm FRONTEND NAME [--option=value...]
train_gmm_svm() {
  select_frontend "$1"
  local name=$system_prefix$2
  step --threads --mem 8G steps/train_gmm_svm.py "--name=$name" "${system_flags[@]}" "${@:3}" \
    "$segments_dir"/{train,dev} "exp/$1"/{feats,posteriors,supervectors}/{train,dev} "exp/$1/frontend" \
    "exp/systems/$name"
  score_test_sets "$name" steps/score_supervectors.py "exp/$1"/{frontend,supervectors/train/extractor} -- \
    "exp/$1"/{feats,posteriors,supervectors}/SET
}

# train_ivectors FRONTEND NAME
train_ivectors() {
  select_frontend "$1"
  local name=$system_prefix$2
  iterate --threads --mem 8G steps/train_ivector_extractor.py \
    "$segments_dir/train" "exp/$1"/{feats,posteriors}/train "exp/$1"/{frontend,ubm,ivector_extractor}
  map --sets "$sets" --mem 4G steps/extract_ivectors.py \
    "$segments_dir/SET" "exp/$1"/{feats,posteriors}/SET "exp/$1"/{frontend,ivector_extractor,ivectors/SET}
  step --threads --mem 4G steps/train_ivector_backend.py "--name=$name" "${system_flags[@]}" \
    "$segments_dir"/{train,dev} "exp/$1"/ivectors/{train,dev} "exp/$1"/{frontend,ivector_extractor} \
    "exp/systems/$name"
  score_system "$name" "exp/$1/ivectors/SET"
}

# score_test_sets NAME SCRIPT INPUT... -- DIR/SET...: score the test sets with exp/systems/NAME, and register
# it for stage 10. SCRIPT gets the system, each INPUT, and for each set its segments and each DIR.
trained=()
score_test_sets() {
  local name=$1 script=$2 set inputs=()
  shift 2
  while [[ $1 != -- ]]; do
    inputs+=("$1")
    shift
  done
  shift
  for set in $test_sets; do inputs+=("exp/segments/$set" "${@//SET/$set}"); done
  step --threads "$script" "exp/systems/$name" "${inputs[@]}" "exp/raw_scores/$name"
  trained+=("$name")
}

# score_system NAME VECTORS/SET: the same, for a system whose vectors are stored.
score_system() {
  score_test_sets "$1" steps/score_vectors.py -- "$2"
}
