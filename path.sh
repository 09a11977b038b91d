# shellcheck shell=bash
# The environment. run.sh and every job read this file, and so can you: `. ./path.sh`.
# What your site needs, such as `module load python`, goes at the end.

LIDREC_RECIPE=${BASH_SOURCE[0]:-$0}
[[ $LIDREC_RECIPE == */* ]] || LIDREC_RECIPE=./$LIDREC_RECIPE
LIDREC_RECIPE=$(CDPATH='' cd -- "${LIDREC_RECIPE%/*}/" >/dev/null && pwd)
export LIDREC_RECIPE
export PYTHONPATH=$LIDREC_RECIPE/steps/libs${PYTHONPATH:+:$PYTHONPATH}

# `lidrec init` notes in .python the directory of the interpreter that it was installed for.
if [[ -f $LIDREC_RECIPE/.python ]]; then
  PATH=$(<"$LIDREC_RECIPE/.python"):$PATH
fi
export PATH=${LIDREC_VENV:-$LIDREC_RECIPE/.venv}/bin:$LIDREC_RECIPE/utils:$PATH

# Work is spread by jobs and their thread pools. Sums on one BLAS thread do not depend on --nj.
export OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 MKL_NUM_THREADS=1 NUMBA_NUM_THREADS=1
export PYTHONUTF8=1
# glibc would return a chunk's temporary arrays to the kernel, and take page faults on them for the next chunk.
export MALLOC_MMAP_THRESHOLD_=$((32 << 20)) MALLOC_TRIM_THRESHOLD_=$((64 << 20))
