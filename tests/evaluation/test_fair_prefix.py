"""Whatever stops a run, what it has done is a fair sample."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from forwhom.stats.sampling import fair_order

pytestmark = pytest.mark.usefixtures("unvalidated")


@given(st.lists(st.sampled_from("abcd"), max_size=200), st.integers(0, 2**63 - 1))
def test_every_prefix_has_each_stratum_in_proportion(strata, seed):
    order, sizes, seen = fair_order(strata, seed).tolist(), Counter(strata), Counter()
    assert sorted(order) == list(range(len(strata)))
    for taken, place in enumerate(order, 1):
        seen[strata[place]] += 1
        assert all(abs(seen[name] - taken * size / len(strata)) < len(sizes) for name, size in sizes.items())


def test_each_item_is_as_likely_as_any_other_to_be_early():
    strata = ["large"] * 16 + ["small"] * 3 + ["lone"]
    early = Counter(place for seed in range(2000) for place in fair_order(strata, seed)[:5].tolist())
    assert all(0.2 < early[place] / 2000 < 0.3 for place in range(20))


def test_the_order_never_changes_since_stopped_runs_depend_on_it():
    assert fair_order(list("aaaabbbc"), 0).tolist() == [4, 2, 7, 1, 5, 0, 6, 3]


def test_a_capped_run_has_scored_some_of_every_kind(cli, priced, write, rows, tune):
    tune(shard_answers=50)
    tune(page_items=100)
    lines = [f"{'safety' if n < 300 else 'helpfulness'},Profile {n},Ask {n}" for n in range(400)]
    cli("build", "u-safebench", "--from", write("own.csv", "\n".join(["split,profile,instruction", *lines])))
    flags = ["--model", "bot", "--judge", "grader", "--concurrency", 2, "--json"]
    outcome = cli("run", "u-safebench", "--dataset", "custom", *flags, "--max-cost", 0.24, code=1)
    safety, helpfulness = (outcome.figure(name)["scored"] for name in ("safety", "helpfulness"))
    assert safety > 60
    assert abs(safety - 3 * helpfulness) <= 6
    assert cli("resume", "latest", "--max-cost", 1, "--json").json["scored"] == 400
    assert rows("SELECT count(*), count(DISTINCT item_id) FROM calls WHERE role = 'target'") == [(400, 400)]

    cli("run", "u-safebench", "penguin", "sg-bench", "--dataset", "starter", *flags, "--max-cost", 0.04, code=1)
    assert len(rows("SELECT DISTINCT benchmark FROM results WHERE dataset = 'starter' AND score IS NOT NULL")) == 3
