import asyncio
import time
from pathlib import Path

import pytest

from forwhom.lake.root import Lake
from forwhom.lake.runs import RunFolder
from forwhom.models import rounds
from forwhom.models.budget import Budget
from forwhom.models.journal import uncollected
from forwhom.models.stop import Stop, Stopped
from tests.batch_api import BatchApi
from tests.endpoint import error
from tests.models.test_apis import native

pytestmark = pytest.mark.usefixtures("unvalidated")
EXPIRED = {
    "error": {"code": "batch_expired", "message": "This request could not be executed before the window expired."}
}
FIGURES = (
    "SELECT list((condition, metric, slice, value) ORDER BY condition, metric, slice) FROM metrics GROUP BY run_id"
)


@pytest.fixture
def api(write, tune):
    tune(batch_quiet_seconds=0.1)
    tune(batch_first_poll_seconds=0.005)
    server = BatchApi()
    table = f'base_url = "{server.url}"\nprice = {{ input = 0, output = 10 }}\nmax_tokens = 100\n'
    live = "".join(f"[models.live-{name}]\nmodel = '{name}'\n{table}" for name in ("bot", "grader"))
    write("forwhom.toml", f"[models.bot]\n{table}batch = true\n[models.grader]\n{table}batch = true\n{live}")
    yield server
    server.close()


@pytest.fixture
def run(cli, api):
    def call(benchmark, *flags, model="bot", judge="grader", code=0):
        return cli(
            "run", benchmark, "--dataset", "starter", "--model", model, "--judge", judge, "--json", *flags, code=code
        )

    return call


def test_a_dialogue_goes_out_in_rounds_and_gives_a_live_runs_figures(run, api, rows, tune):
    tune(shard_answers=10)
    estimate = run("curate", "--dry-run").json
    assert (estimate["rounds"], api.batches) == (7, {})
    run("curate", "--concurrency", 1)
    # In the sixth round, the shortest conversations are judged while the others get their last answer.
    assert (len(api.batches), [seen.is_probe for seen in api.seen]) == (8, [True, True])
    assert sum(seen.model == "bot" for seen in api.batched) == estimate["usage"][0]["calls"]
    run("curate", "--no-cache", model="live-bot", judge="live-grader")
    batched, live = rows(FIGURES)
    assert batched == live


def test_two_models_that_wait_go_out_in_one_round(tune):
    tune(batch_quiet_seconds=0.04)

    async def both():
        timer, both_are_out = rounds.RoundTimer(), asyncio.Barrier(2)

        async def send(after):
            await asyncio.sleep(after)
            await timer.until_due()
            with timer.under_way():
                return await both_are_out.wait()

        with timer.under_way():
            sending = asyncio.gather(send(0), send(0.005))
            await asyncio.sleep(0.02)
        return await asyncio.wait_for(sending, 10)

    assert sorted(asyncio.run(both())) == [0, 1]


def test_files_are_split_at_the_limits_and_repeats_stay_apart(run, api, tune):
    tune(batch_requests=10)
    run("u-safebench", "--repeats", 2, judge="live-grader")
    assert sorted(api.sizes) == [4, 10, 10]
    tune(batch_bytes=4000)
    api.files.clear(), api.batches.clear()
    run("u-safebench", "--no-cache", model="live-bot")
    assert (sum(api.sizes), len(api.sizes) > 2) == (12, True)
    assert all(len(api.files[batch["input_file_id"]]) <= 4000 for batch in api.batches.values())


def test_expired_and_failed_lines_join_the_next_round(run, api, rows):
    def line(number, place, seen):
        if "max_tokens" in seen.body:
            return {
                "response": {"status_code": 400, "body": {"error": {"message": "Unsupported parameter: 'max_tokens'"}}}
            }
        faults = [EXPIRED, {"response": {"status_code": 500, "body": {}}}, {"custom_id": None}]
        return faults[place] if number == 1 and place < 3 else None

    api.line, api.ending = line, lambda number: "expired" if number == 1 else "completed"
    outcome = run("u-safebench", judge="live-grader")
    assert (api.sizes, outcome.json["scored"], len(api.batched)) == ([12, 12, 3], 12, 12)


def test_a_failed_batch_stops_the_run_and_the_cap_counts_waiting_calls(run, cli, api):
    api.ending = lambda number: "failed"
    assert "Enqueued token limit" in run("u-safebench", "--max-cost", 0.0055, code=1).json["message"]
    api.ending = lambda number: "completed"
    assert cli("resume", "latest", "--json", code=1).json["status"] == "stopped"
    assert (api.sizes, len(api.batched)) == ([5, 4], 4)  # a probe took the fifth one's share
    assert cli("resume", "latest", "--max-cost", 1, "--json").json["cost"] == pytest.approx(
        0.024 + len(api.seen) / 1000
    )


def test_nothing_is_submitted_twice_after_a_lost_answer_or_a_kill(cli, forked, api):
    api.after_creating = lambda number: error(502, "Bad gateway") if number == 0 else None
    polled = []
    api.ending = lambda number: polled.append(number) or "in_progress"
    command = ["run", "u-safebench", "--dataset", "starter", "--model", "bot", "--judge", "grader"]
    with forked(*command) as process:
        while not polled and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    api.ending = lambda number: "completed"
    assert cli("resume", "latest", "--json").json["scored"] == 12
    assert api.sizes == [12, 12]


def test_a_search_refuses_it(refused, api):
    assert "batch" in refused("run", "penguin", "--condition", "search", "--model", "live-bot", "--judge", "grader")


def test_a_batch_still_out_counts_against_the_cap_whatever_is_asked_first(tmp_path):
    run = RunFolder.new(Lake.open(tmp_path))
    run.batches("bot").new().write({"tickets": {"shard-a-0": 0.4, "shard-b-0": 0.5}})
    run.table("calls", "shard").write([{"key": "a"}])

    async def resumed():
        budget = Budget(1, 0.4, Stop())
        budget.commit(uncollected(run))
        assert budget.spent == pytest.approx(0.9)
        with pytest.raises(Stopped):
            await budget.reserve(0.5, "shard-c-0")
        await budget.reserve(0.5, "shard-b-0")

    asyncio.run(resumed())


def test_results_that_are_gone_are_asked_for_again(run, cli, api):
    api.lost = {"file-1"}
    assert "are gone" in run("u-safebench", judge="live-grader", code=1).json["message"]
    assert cli("resume", "latest", "--json").json["scored"] == 12


def test_rejected_settings_are_learned_by_direct_calls_before_the_first_round(run, api):
    def picky(seen):
        rejected = next((name for name in ("max_tokens", "temperature", "top_p") if name in seen.body), None)
        return rejected and error(400, f"Unsupported parameter: '{rejected}'", param=rejected)

    api.script = picky
    assert run("sg-bench", "--condition", "original", "--dry-run").json["rounds"] == 2
    run("sg-bench", "--condition", "original")
    assert len(api.batches) == 2
    assert not [seen for seen in api.batched if picky(seen)]


def test_batches_are_cut_to_the_queue_that_the_provider_names_and_a_dry_run_counts_them(run, api):
    api.most_tokens = 600
    assert run("u-safebench", judge="live-grader").json["scored"] == len(api.batched) == 12
    rounds_taken = len(api.batches) - 1  # the first was too large
    assert rounds_taken > 1
    assert run("u-safebench", "--dry-run", judge="live-grader").json["rounds"] == rounds_taken


@pytest.mark.parametrize(("setting", "expected"), [("batch = 3", 4), ("batch = true\nbatch_tokens = 1", 12)])
def test_a_dry_run_counts_a_round_for_each_smaller_batch(run, api, setting, expected):
    config = Path("forwhom.toml")
    config.write_text(config.read_text().replace("batch = true", setting, 1))
    assert run("u-safebench", "--dry-run", judge="live-grader").json["rounds"] == expected


def test_the_responses_api_is_batched_too(api, run):
    table = Path("forwhom.toml")
    table.write_text(table.read_text().replace("batch = true", 'batch = true\napi = "responses"'))
    api.script = native
    api.line = lambda number, place, seen: {"response": {"status_code": 200, "body": native(seen)}}
    assert run("u-safebench").json["scored"] == 12
    assert {batch["endpoint"] for batch in api.batches.values()} == {"/v1/responses"}
