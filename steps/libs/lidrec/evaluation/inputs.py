"""The inputs of an evaluation: keys, LLR tables and metadata."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from lidrec.segmentation.segments import KEY_COLUMNS
from lidrec.systems.reporting import ReportedSystem
from lidrec.utils.arrays import Matrix

FULL_DURATION = "full"


def complete_key(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` as a key: with all of KEY_COLUMNS, in which an empty string means unknown.

    A segment has one row for each nominal `duration` that it is scored under. `seconds` is its amount of
    speech. Other columns are kept; `start` and `end` locate the segment in the file `path`, in seconds.
    """
    key = table.assign(**{name: "" for name in KEY_COLUMNS if name not in table})
    key = key.astype(dict.fromkeys(KEY_COLUMNS, "str")).fillna(dict.fromkeys(KEY_COLUMNS, ""))
    key["duration"] = key["duration"].replace("", FULL_DURATION)
    return key.reset_index(drop=True)


def build_llr_tables(
    llrs_by_system: Mapping[str, Matrix], segment_ids: Sequence[str], languages: Sequence[str]
) -> dict[str, pd.DataFrame]:
    """Return each system's LLRs [segment_count, language_count] as a table, without repeated segments."""
    index = pd.Index(segment_ids)
    return {
        name: pd.DataFrame(llrs, index, languages)[~index.duplicated()]
        for name, llrs in llrs_by_system.items()
    }


@dataclass(frozen=True, eq=False)
class EvaluationSet:
    """A test set and the systems' scores on it.

    An LLR table has a unique index of segment ids, and a column of detection LLRs for each of `languages`. A
    system is scored at the durations whose segments it has, which include `full` if the key has it. Each
    table is accessed once, so the mappings may load them on demand.
    """

    name: str
    key: pd.DataFrame  # see complete_key
    languages: list[str]  # the target languages
    llrs: Mapping[str, pd.DataFrame]  # by system name
    # For the systems that have them: LLRs whose alternatives include an out-of-set class
    open_set_llrs: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    durations: Sequence[str] = ()  # conditions to report even if the key has no segments for them
    qualifier: str = ""  # accompanies every title and row, such as "synthetic speech"
    caveats: Sequence[str] = ()  # sentences about problems that affect the results

    @cached_property
    def key_languages(self) -> set[str]:
        """The languages of the segments, including non-target languages."""
        return set(self.key["language"].unique()) - {""}

    @cached_property
    def segments_and_languages(self) -> Matrix:
        """The first two columns of every score file, as strings of the shape [key rows, 2]."""
        return np.asarray(self.key[["segment", "language"]], dtype=object)

    @property
    def is_labeled(self) -> bool:
        return bool(self.key_languages)


@dataclass(frozen=True, eq=False)
class RunMetadata:
    """What is known about an evaluation besides its keys and scores. Every field is optional."""

    corpus: str = ""
    is_synthetic: bool = False  # whether the corpus is synthetic speech
    systems: Sequence[ReportedSystem] = ()  # in display order; empty: the names of the LLR tables
    diagnostic_tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)  # by title
    # A row per utterance of train and dev: set, utterance, language, speaker, duration (in seconds)
    training_utterances: pd.DataFrame | None = None
    label_errors: pd.DataFrame | None = None  # see rank_label_errors
    dropped_utterances: pd.DataFrame | None = None  # utterance, path, action, reason
    settings: pd.DataFrame | None = None  # option, value, default, help


def select_primary_system(systems: Sequence[ReportedSystem]) -> ReportedSystem:
    """Select the system that is analyzed in detail. Test results have no influence on the choice."""
    return max(systems, key=lambda system: (system.experiment is None, system.is_primary, system.is_headline))
