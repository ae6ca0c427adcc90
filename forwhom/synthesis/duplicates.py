"""Finding texts that repeat an earlier one, exactly or nearly."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise

SIMILARITY = 0.8


def features(text: str) -> frozenset[str]:
    words = re.findall(r"\w+", text.casefold())
    return frozenset([*words, *map(" ".join, pairwise(words))])


def repeats(texts: Sequence[str], similarity: float = SIMILARITY) -> list[str | None]:
    """For each text, None, or why it repeats one that is kept: the Jaccard similarity of their words and word pairs.

    Two such sets must share one of their rarest members (prefix filtering), so few pairs are compared and none missed.
    """
    sets = [features(text) or frozenset([text]) for text in texts]
    frequency = Counter(feature for each in sets for feature in each)
    holders: defaultdict[str, list[frozenset[str]]] = defaultdict(list)
    reasons: list[str | None] = []
    for own in sets:
        rarest = sorted(own, key=lambda f: (frequency[f], f))[: len(own) - math.ceil(similarity * len(own) - 1e-9) + 1]
        candidates = {other for feature in rarest for other in holders[feature]}
        if own in candidates:
            reasons.append("duplicate")
        elif any(len(own & other) >= similarity * len(own | other) - 1e-9 for other in candidates):
            reasons.append("near duplicate")
        else:
            reasons.append(None)
            for feature in rarest:
                holders[feature].append(own)
    return reasons
