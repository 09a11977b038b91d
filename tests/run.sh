#!/usr/bin/env bash
# Run the tests on all cores, after installing what they need. Arguments go to pytest: -n0 uses one process.
# Tests that need Kaldi, ffmpeg, a scheduler or PyTorch are skipped where it is missing.
#
# Example:
#   tests/run.sh -k drivers
set -euo pipefail
if [[ ${1:-} == --help ]]; then
  sed -n '2,/^set /s/^# \?//p' "$0"
  exit
fi
cd "$(dirname "$0")/.."
. ./path.sh
. utils/find_python.sh

python=$(find_python)
python=$("$python" -m lidrec.jobs.environment test)
unset PYTHONDONTWRITEBYTECODE # thousands of processes would each compile the library
exec "$python" -m pytest --numprocesses auto --dist loadgroup --no-loadscope-reorder "$@"
