"""Seeded, stratified samples."""

from collections import defaultdict
from collections.abc import Sequence

from forwhom.text import digest


def stratified(ids: Sequence[str], strata: Sequence[str], size: int, seed: int, *, last: bool = False) -> set[str]:
    """One of each stratum, then in proportion. A larger sample with the same seed contains a smaller one.

    With `last`, the sample is taken from the other end, and so misses the usual one while their sizes allow.
    """
    members: defaultdict[str, list[str]] = defaultdict(list)
    for item_id, stratum in zip(ids, strata, strict=True):
        members[stratum].append(item_id)
    queue = [
        (rank / len(group), -len(group), digest(seed, stratum), item_id)
        for stratum, group in members.items()
        for rank, item_id in enumerate(sorted(group, key=lambda member: digest(seed, member)))
    ]
    return {entry[-1] for entry in sorted(queue, reverse=last)[:size]}
