#!/usr/bin/env bash
# Spoken language recognition, from audio to EER tables.
# A step reruns only if its options, inputs or script changed.
#
# Example:
#   ./run.sh --corpus folders --corpus-dir ~/recordings
#   ./run.sh --stage 3
set -euo pipefail

recipe=$(dirname -- "${BASH_SOURCE[0]}")
# shellcheck source=utils/drivers.sh
. "$recipe/utils/drivers.sh"
# shellcheck source=steps/acoustic.sh
. "$recipe/steps/acoustic.sh"
# shellcheck source=steps/encoder.sh
. "$recipe/steps/encoder.sh"
# shellcheck source=steps/external.sh
. "$recipe/steps/external.sh"
# shellcheck source=steps/pprlm.sh
. "$recipe/steps/pprlm.sh"
# shellcheck source=steps/scoring.sh
. "$recipe/steps/scoring.sh"
# shellcheck source=steps/xvector.sh
. "$recipe/steps/xvector.sh"
begin "$@"

# $unlabelled and $phones name optional sets, for the UBM and the phone recognizers, or are empty.
sets="train dev $test_sets"
unlabelled=$([[ -z $(setting unlabelled-dir) ]] || echo unlabelled)
phones=$([[ -z $(setting phone-corpus-dir) ]] || echo phones)
ubm_sets="train $unlabelled"

# Write Kaldi data directories, split by speaker, with the cross-validation folds that all systems use.
if stage 0 "Prepare and validate the data"; then
  demo_flags=()
  if [[ $(setting corpus) == demo && -z $(setting corpus-dir) ]]; then
    step --threads --editable local/make_demo.py exp/demo
    demo_flags=(--made=exp/demo)
  fi
  step --threads --mem 8G --editable --sources "local/prepare_*.py" \
    steps/prepare_data.py --cache=true "${demo_flags[@]}" "$data_dir"
  check_disk
  measure_corpus
fi

# $frontends are the inputs of stages 2 to 5: MFCCs, and each table of --feats.
select_inputs

# Cut the speech into segments of fixed durations, add augmented copies of train, and run the front ends.
if stage 1 "Run VAD, cut segments and extract features"; then
  audio_sets=() set_dirs=() vad_dirs=()
  for set in $sets $phones $unlabelled; do
    [[ $set != telephone ]] || continue # it is simulated from test
    audio_sets+=("$set")
    set_dirs+=("$data_dir/$set")
    vad_dirs+=("exp/shards/$set" "exp/speech/$set")
  done
  if [[ $has_audio == true ]]; then
    step steps/make_shards.py "${set_dirs[@]}" exp/shards
    step --here steps/make_vad.py exp/vad
    map --sets "${audio_sets[*]}" steps/detect_speech.py exp/shards/SET exp/vad exp/speech/SET
  else
    step steps/make_shards.py --allow-no-audio=true "${set_dirs[@]}" exp/shards
    step steps/make_vad.py --vad.method=energy exp/vad # stage 10 takes one, and this needs no download
    map --sets "${audio_sets[*]}" steps/import_speech.py exp/shards/SET exp/speech/SET
  fi
  step steps/make_segments.py "--caveats=$data_dir/caveats.tsv" "${segment_flags[@]}" \
    "${vad_dirs[@]}" exp/segments
  if [[ $has_audio == true ]] && uses gmm_svm ivector; then
    step steps/make_mfcc_frontend.py exp/mfcc/frontend
    make_feats mfcc "$sets $unlabelled"
  fi
  import_feats
  if uses pprlm; then
    step steps/make_plp_frontend.py exp/plp/frontend
    make_feats plp "$sets $phones"
  fi
fi

# A diagonal-covariance GMM on MFCCs with shifted delta cepstra.
if uses gmm_svm ivector && stage 2 "Train the UBM"; then
  for frontend in "${frontends[@]}"; do train_ubm "$frontend"; done
fi

# Align frames to the UBM once. A supervector stacks a segment's MAP-adapted parameters.
if uses gmm_svm ivector && stage 3 "Compute frame posteriors and supervectors"; then
  for frontend in "${frontends[@]}"; do
    compute_posteriors "$frontend"
    if uses gmm_svm; then extract_supervectors "$frontend"; fi
  done
fi

# Linear SVMs on the supervectors, trained from long segments down to short ones.
if uses gmm_svm && stage 4 "Train GMM-SVM with sample and feature selection"; then
  train_gmm_svm "${frontends[0]}" gmm_svm
  for frontend in "${frontends[@]:1}"; do train_gmm_svm "$frontend" gmm_svm --svm.experiments=false; done
fi

# A total variability model on the same posteriors, and a back end on its i-vectors.
if uses ivector && stage 5 "Train and extract i-vectors"; then
  for frontend in "${frontends[@]}"; do train_ivectors "$frontend" ivector; done
fi

# PPRLM: parallel phone recognizers, their lattices, and a phone n-gram model per language and recognizer.
if uses pprlm && stage 6 "Train phone recognizers"; then
  train_recognisers plp
fi

if uses pprlm && stage 7 "Decode phone lattices"; then
  decode_lattices plp
fi

if uses pprlm && stage 8 "Train phone n-grams and PPRLM's back ends"; then
  train_pprlm plp pprlm
fi

# A frozen encoder is a further front end: for pooled states, frame statistics, GMM-SVM and optionally PPRLM.
encoder_systems=""
if uses encoder && stage 9 "Run the systems on a pretrained encoder"; then
  first_index=${#trained[@]}
  encode_sets
  train_pooled_systems

  train_ubm encoder --ubm.squares=false "--ubm.num-gauss=$(setting pretrained.num-gauss)" \
    "--ubm.posterior-scale=$(setting pretrained.posterior-scale)"
  compute_posteriors encoder
  extract_supervectors encoder
  train_gmm_svm encoder encoder_gmm_svm --svm.experiments=false

  if [[ $(setting pretrained.pprlm) == true ]]; then
    train_recognisers encoder
    decode_lattices encoder
    train_pprlm encoder encoder_pprlm
  fi
  encoder_systems=${trained[*]:first_index}
fi

# An ECAPA-style TDNN, trained on filterbanks or on the encoder's frames, and a back end on its embeddings.
if uses xvector encoder_xvector && stage 9 "Train and extract x-vectors"; then
  if uses xvector; then
    step steps/make_fbank_frontend.py exp/xvector/frontend
    make_feats xvector "$sets"
    train_xvectors xvector xvector
  fi
  if uses encoder_xvector; then train_xvectors encoder encoder_xvector; fi
fi

# Fit calibration and fusion on the held-out scores of the systems in $trained, and apply them to the tests.
if stage 10 "Calibrate, fuse and export the model"; then
  for name in $(setting embeddings-names); do train_on_embeddings "$name"; done
  step --threads --mem 4G steps/train_fusion.py "--encoder-systems=${encoder_systems// /,}" \
    exp/segments/{train,dev} "${trained[@]/#/exp/systems/}" exp/fusion
  step steps/export_model.py exp/vad exp/fusion "${trained[@]/#/exp/systems/}" exp/model
  step --mem-per-trial 150 steps/apply_fusion.py "--sets=${test_sets// /,}" \
    exp/segments exp/fusion "${trained[@]/#/exp/raw_scores/}" exp/llrs
fi

# Join the scores with the test labels: EER, Cavg and Cllr with bootstrap intervals, and the report.
if stage 11 "Score the test sets"; then
  score_and_report
fi

finish exp/summary.txt
print_next_commands
