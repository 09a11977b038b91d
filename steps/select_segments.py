#!/usr/bin/env python3
"""Copy the segment lists with the first --copies perturbed copies of train, for a costly front end.

Without --copies, all segments of altered audio are omitted, because external features do not cover them.

Example:
  steps/select_segments.py --copies=1 exp/segments/{train,dev,test} exp/encoder/segments
"""

from pathlib import Path

from lidrec.jobs.step import Job, run
from lidrec.systems.segment_subset import is_unaltered, write_segment_subset

SETTINGS: list[str] = []


def main(
    job: Job, train_segments: Path, dev_segments: Path, *other_segments: Path, copies: int | None = None
) -> None:
    is_selected = is_unaltered if copies is None else lambda chunk: chunk.copy_index <= copies
    with job.output() as output_dir:
        write_segment_subset(output_dir, is_selected, train_segments, dev_segments, *other_segments)


if __name__ == "__main__":
    run(main, SETTINGS)
