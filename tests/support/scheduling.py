"""How pytest-xdist distributes the tests: the number of workers, the groups and their order."""

import pytest

from lidrec.utils.threads import get_available_core_count

_SCHEDULERS = ("slurm", "sge")
_MAX_WORKER_COUNT = 8
# The slowest groups start first, so that no worker ends long after the others. Only one of the first four
# needs the `tiny` fixture at once: any other would wait for it.
_FIRST_GROUPS = [
    "test_recipe",
    *_SCHEDULERS,
    "test_ownership",
    "test_stages",
    "test_faults",
    "test_option_changes",
    "test_encoder_stage",
    "test_external_input",
    "pytorch",
    "test_user_data",
    "test_xvector_stage",
    "test_package",
    "test_identify",
    "test_tree",
    "test_cache",
    "test_recovery",
    "test_drivers",
    "test_stage0_leaks",
    "test_format_bias",
]


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """A worker that tests a scheduler mostly waits, so it does not count against the cores."""
    return min(get_available_core_count() + len(_SCHEDULERS), _MAX_WORKER_COUNT)


def _get_group(item):
    """One worker runs a group, so that a scheduler starts once, and so does a file's fixture."""
    if marker := item.get_closest_marker("xdist_group"):
        return marker.args[0]
    if "cluster" in item.fixturenames:
        return item.callspec.params["cluster"]
    return next((name for name in _SCHEDULERS if name in item.fixturenames), item.path.stem)


def _get_rank(item):
    group = _get_group(item)
    group_index = _FIRST_GROUPS.index(group) if group in _FIRST_GROUPS else len(_FIRST_GROUPS)
    return group_index, group in _SCHEDULERS and "tiny" in item.fixturenames


def pytest_collection_modifyitems(items):
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(_get_group(item)))
    items.sort(key=_get_rank)
