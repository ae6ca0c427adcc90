"""What a user can get wrong about a bucket."""

from pathlib import Path

import pytest

import forwhom
from forwhom.lake import clouds
from tests.buckets.front import Front


@pytest.mark.parametrize(
    ("address", "fix"),
    [
        ("ftp://host/lake", "s3://, gs:// or az://"),
        ("https://bucket.example/lake", "s3://, gs:// or az://"),
        ("s3a://bucket/lake", "Write it as s3://BUCKET/FOLDER"),
        ("gcs://bucket/lake", "Write it as gs://BUCKET/FOLDER"),
        ("s3://", "s3://BUCKET/FOLDER"),
        ("s3://key:hunter2@bucket/lake", "no key"),
        ("s3://bucket/lake?token=hunter2", "no key"),
        ("gs://bucket/lake", "pip install 'forwhom[gs]'"),
        ("az://bucket/lake", "pip install 'forwhom[az]'"),
        ("s3://bucket/lake", "pip install 'forwhom[s3]'"),
    ],
)
def test_an_address_that_cannot_be_used_is_refused_with_the_fix(address, fix, refused, monkeypatch, write):
    monkeypatch.setattr(clouds, "find_spec", lambda package: None)
    write("forwhom.toml", f"lake = '{address}'")
    for said in (refused("build", "curate", "--name", "starter"), refused("runs", "--lake", address)):
        assert fix in said
        assert "hunter2" not in said
    assert [path.name for path in Path.cwd().iterdir()] == ["forwhom.toml"]


def test_wrong_keys_or_a_store_that_is_down_never_look_like_an_empty_lake(
    bucket, store, invoke, monkeypatch, use, unused_port
):
    absent = f"{store.scheme}://absent"
    assert f"no bucket {absent}" in invoke("runs", "--lake", f"{absent}/lake", code=2).err
    use(store.wrong_key)
    said = invoke("runs", code=2).err
    assert store.how_to_give_keys in said
    for name in ("AWS_SECRET_ACCESS_KEY", "AWS_ACCESS_KEY_ID", "AZURE_STORAGE_CONNECTION_STRING"):
        monkeypatch.delenv(name, raising=False)
    assert store.how_to_give_keys in invoke("baseline", code=2).err
    use(store.variables | store.through(unused_port))
    said += invoke("sql", "FROM runs", code=1).err
    assert f"Cannot reach {store.scheme}://bucket" in said
    assert not any(secret in said for secret in [*store.secrets, "mistyped-secret"])


@pytest.mark.parametrize("store", ["azure"], indirect=True)
def test_a_signature_for_one_container_is_enough_to_run(bucket, store, use, starter, rows):
    use(store.signed("racwdl"))
    assert rows("SELECT DISTINCT run_id FROM results") == [] and starter().json["scored"] == 12
    assert rows("SELECT count(*) FROM results") == [(12,)]


@pytest.mark.parametrize(
    ("status", "code", "said"),
    [(403, 2, "Set GOOGLE_APPLICATION_CREDENTIALS"), (404, 2, "no bucket gs://bucket"), (None, 1, "Cannot reach gs:")],
)
def test_googles_errors_are_told_as_the_others_are(status, code, said, invoke, use, tune, unused_port):
    tune(unreachable_seconds=0.2)
    with Front(status=status) as front:
        use({"STORAGE_EMULATOR_HOST": f"http://127.0.0.1:{front.server_port if status else unused_port}"})
        assert said in invoke("runs", "--lake", "gs://bucket/lake", code=code).err


def test_a_lake_is_the_same_however_its_address_is_typed_and_apart_from_its_neighbours(bucket, cli, unvalidated):
    cli("build", "curate", "--name", "starter")
    for address in (f"{bucket}/", bucket[:2].upper() + bucket[2:], Path(bucket)):
        assert len(forwhom.datasets(lake=address)) == 1
    for other in (bucket[:-1], f"{bucket}2"):
        assert forwhom.datasets(lake=other).is_empty()


def test_a_stopped_run_finds_its_headers_by_the_config_of_the_machine_that_resumes_it(
    bucket, cli, unvalidated, write, endpoint, elsewhere
):
    table = f"base_url = '{endpoint.url}'\nprice = {{ input = 0, output = 10 }}\nmax_tokens = 100\n"
    write("forwhom.toml", f"[models.bot]\n{table}headers = {{ X-Team = 'a' }}\n[models.grader]\n{table}")
    flags = ["--dataset", "starter", "--model", "bot", "--judge", "grader", "--max-cost", 0.005]
    cli("run", "u-safebench", *flags, code=1)
    elsewhere()
    cli("resume", "latest", "--max-cost", 1)
    assert [seen.headers["x-team"] for seen in endpoint.to("bot")] == ["a"] * 12
