"""Grouping items by a key, in any order of input."""

from collections.abc import Callable, Hashable, Iterable


def group_by[Item, Key: Hashable](
    items: Iterable[Item], get_key: Callable[[Item], Key]
) -> dict[Key, list[Item]]:
    """Return the `items` of each key, in order of first occurrence. They need not be sorted."""
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(get_key(item), []).append(item)
    return groups
