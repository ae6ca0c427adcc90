"""Seeded, stratified samples."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from forwhom.core.text import digest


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


def fair_order(strata: Sequence[str], seed: int) -> NDArray[np.intp]:
    """The places of `strata`, shuffled so that any prefix is a random sample with each stratum in proportion."""
    # Stopped runs depend on this order, and RandomState is the generator whose stream NumPy never changes.
    random, numbers = np.random.RandomState(int(digest(seed, length=8), 16)), dict[str, int]()
    stratum = np.array([numbers.setdefault(name, len(numbers)) for name in strata], dtype=np.intp)
    sizes = np.bincount(stratum)
    places = np.lexsort((random.random_sample(len(stratum)), stratum))  # by stratum, and at random within each
    own = stratum[places]
    ranks = np.arange(len(places)) - (np.cumsum(sizes) - sizes)[own]
    return places[np.argsort((ranks + random.random_sample(len(sizes))[own]) / sizes[own], kind="stable")]
