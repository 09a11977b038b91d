# shellcheck shell=bash
# Stage 11. run.sh sources this file.
# shellcheck disable=SC2154  # begin sets data_dir

_is_scored=false

# The only step that reads test labels. It writes exp/results.tsv, exp/report.html and related files.
score_and_report() {
  step --threads --mem-per-trial 400 steps/score.py "--sets=$(setting test-sets)" \
    --settings-file=exp/settings.conf "$data_dir" exp/segments exp/fusion exp/llrs exp
  [[ $(setting dry-run) == true ]] || _is_scored=true
}

# Print the commands that use the results. They are not in exp/summary.txt, since a work directory may move.
print_next_commands() {
  [[ $_is_scored == true ]] || return 0
  local open_command=xdg-open
  [[ $OSTYPE != darwin* ]] || open_command=open
  printf '\nOpen the report:\n  %s %q\n' "$open_command" "$PWD/exp/report.html"
  [[ -f exp/model/model.json ]] || return 0
  printf 'Identify the language of audio files:\n  . %q\n  %q %q AUDIO...\n' \
    "$LIDREC_RECIPE/path.sh" "$LIDREC_RECIPE/steps/identify.py" "$PWD/exp/model"
}
