"""Training one of the shared back ends on a system's stored vectors: i-vectors, x-vectors or embeddings."""

import logging
from collections.abc import Callable
from pathlib import Path

from lidrec.jobs.step import Job
from lidrec.model_selection.candidates import get_backend_candidates
from lidrec.model_selection.cross_validation import FittedBackend, fit_backend
from lidrec.model_selection.training_set import MAX_BACKEND_ROWS, TrainingSet
from lidrec.systems.system_dir import TrainedSystem, write_systems

logger = logging.getLogger(__name__)


def train_vector_backend(
    job: Job,
    training_set: TrainingSet,
    vectors_dirs: tuple[Path, Path],
    backend_name: str,
    create_system: Callable[[FittedBackend], TrainedSystem],
) -> None:
    """Fit the back end `backend_name` on the `vectors_dirs` of train and dev, and write the system."""
    seed = job.settings.seed
    training_set = training_set.subsample_rows(MAX_BACKEND_ROWS, seed)
    vectors = training_set.read_vectors(*vectors_dirs)
    system = create_system(fit_backend(get_backend_candidates(backend_name), vectors, training_set, seed))
    with job.output() as output_dir:
        write_systems(output_dir, training_set, [system])
    logger.info("Back end of %s: %s", system.name, system.fitted.description)
