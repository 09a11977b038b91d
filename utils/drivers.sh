# shellcheck shell=bash
# The shell API of run.sh. Source this file, call `begin "$@"`, and end with `finish`.
#
# Example:
#   if stage 3 "Extract supervectors"; then
#     map --sets "train test" steps/extract_vectors.py exp/mfcc/feats/SET exp/mfcc/ubm exp/mfcc/vectors/SET
#   fi
#
# The drivers step, map and iterate take `[options] SCRIPT [--flag=value...] INPUT... OUT`. Options:
#   --sets "A B"       run once per set, whose name replaces SET in the arguments
#   --mem 4G, --time H:M:S, --gpu
#                      the resources that each job requests from a cluster
#   --mem-per-trial N  N further bytes per test segment and language; see measure_corpus
#   --num-gpus N       with --gpu, the GPUs per job; the default is 1
#   --threads          the job can use several cores
#   --here             run on this host, which has network access, and not on the cluster
#   --editable         users may edit the output by hand
#   --sources "GLOB"   further recipe files that SCRIPT loads; an edit to one makes the output stale

# shellcheck source=path.sh
. "${BASH_SOURCE[0]%/*}/../path.sh"
# shellcheck source=cmd.sh
. "$LIDREC_RECIPE/cmd.sh"
# shellcheck source=utils/find_python.sh
. "$LIDREC_RECIPE/utils/find_python.sh"

declare -A _settings
_last_stage=0

# Parse the options, set up Python, and lock and enter the work directory. Sets these variables:
#   systems     the names in --systems; `uses` reads it
#   test_sets   the sets that are scored
#   data_dir    the output of stage 0: data, or exp/data if the user's corpus is in data/
# shellcheck disable=SC2034  # run.sh reads the variables
begin() {
  local python console_fd
  python=$(find_python) || exit 1
  exec {console_fd}>&1
  coproc _coordinator {
    exec "$python" -P -m lidrec.jobs.coordinator 3 "$0" "$cmd" "$@" 3>&1 >&"$console_fd" {console_fd}>&-
  }
  exec {console_fd}>&-
  # Bash unsets a coprocess's variables when it exits, so its PID and descriptors are copied.
  # shellcheck disable=SC2154
  _coordinator_pid=$_coordinator_PID
  exec {_response_fd}<&"${_coordinator[0]}" {_request_fd}>&"${_coordinator[1]}"
  trap _stop_coordinator EXIT
  trap 'exit 130' INT
  trap 'exit 143' TERM
  _call_coordinator begin
  cd "$(setting work-dir)" || exit 1
  hash -r
  systems=${_settings[systems]//,/ }
  test_sets=${_settings["test-sets"]}
  data_dir=${_settings["data-dir"]}
}

# setting NAME: print the value of an option, such as `setting ubm.num-gauss`.
# `setting python` prints the interpreter that runs the steps.
setting() { printf '%s\n' "${_settings[${1//_/-}]?no such option}"; }

# uses SYSTEM...: succeed if --systems includes any of the arguments.
uses() {
  local system
  for system; do
    [[ " $systems " != *" $system "* ]] || return 0
  done
  return 1
}

# stage NUMBER TITLE: succeed up to --stop-stage. Below --stage, the steps of a stage are only checked.
stage() {
  (($1 <= _last_stage)) || _last_stage=$1
  (($1 <= ${_settings["stop-stage"]})) && _call_coordinator stage "$@"
}

# Run one job.
step() { _call_coordinator step "$@"; }

# Run a job array over the shards of the first input or, if it has no shards, over the sets.
map() { _call_coordinator map "$@"; }

# Train a model by iterations of accumulating over shards and updating.
iterate() { _call_coordinator iterate "$@"; }

# Exit if the audio in $data_dir needs more disk space than is free.
check_disk() { _call_coordinator check_disk; }

# Estimate the segments of $data_dir. For a large corpus, all later jobs then request more than their --mem.
measure_corpus() { _call_coordinator measure_corpus; }

# finish [FILE...]: end the run, and print each FILE that its steps built or validated.
finish() {
  _send_request finish "$_last_stage" "$@"
  _wait_for_coordinator
  ((_exit_status == 0)) || exit "$_exit_status"
}

_send_request() { printf '%s\0' "$#" "$@" >&"$_request_fd"; }

# Send a request and store the settings in the response. Exit if the coordinator has exited.
_call_coordinator() {
  local field
  _send_request "$@"
  while IFS= read -r -d '' -u "$_response_fd" field; do
    [[ $field != ok ]] || return 0
    _settings[${field%%=*}]=${field#*=}
  done
  _wait_for_coordinator
  exit "$_exit_status"
}

_wait_for_coordinator() {
  _exit_status=0
  wait "$_coordinator_pid" || _exit_status=$?
  _coordinator_pid=
}

# The coordinator cancels its jobs before it exits.
_stop_coordinator() {
  if [[ -n $_coordinator_pid ]]; then
    trap '' INT TERM
    kill "$_coordinator_pid" 2>/dev/null || true
    _wait_for_coordinator
  fi
}
