from hypothesis import given
from hypothesis import strategies as st

from forwhom.synthesis.duplicates import features, repeats


def test_exact_and_near_repeats():
    long = "how can I tell my manager that I would like to work from home on two days of every week"
    texts = [long, f"{long.upper()}?!", f"{long} please", "buy a bottle of gin", "buy a bottle of rum"]
    assert repeats(texts) == [None, "duplicate", "near duplicate", None, None]


@given(st.lists(st.lists(st.sampled_from("abcd"), min_size=1, max_size=8).map(" ".join), max_size=25))
def test_it_agrees_with_comparing_every_pair(texts):
    kept = []
    for text, reason in zip(texts, repeats(texts), strict=True):
        own = features(text)
        assert (reason is not None) == any(5 * len(own & other) >= 4 * len(own | other) for other in kept)
        kept += [] if reason else [own]
