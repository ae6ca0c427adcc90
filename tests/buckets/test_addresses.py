"""What a user can get wrong about a bucket."""

from pathlib import Path

import pytest

import forwhom
from forwhom.lake import clouds
from tests.s3 import WRITER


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


def test_wrong_keys_or_a_store_that_is_down_never_look_like_an_empty_lake(bucket, invoke, monkeypatch, unused_port):
    assert "no bucket s3://absent" in invoke("runs", "--lake", "s3://absent/lake", code=2).err
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "mistyped-secret")
    said = invoke("runs", code=2).err
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert "Set AWS_ACCESS_KEY_ID" in said
    assert "Set AWS_ACCESS_KEY_ID" in invoke("baseline", code=2).err
    for name, value in {**WRITER, "AWS_ENDPOINT_URL": f"http://127.0.0.1:{unused_port}"}.items():
        monkeypatch.setenv(name, value)
    said += invoke("sql", "FROM runs", code=1).err
    assert "Cannot reach s3://bucket" in said
    assert not any(secret in said for secret in [*WRITER.values(), "mistyped-secret"])


def test_a_lake_is_the_same_however_its_address_is_typed_and_apart_from_its_neighbours(bucket, cli, unvalidated):
    cli("build", "curate", "--name", "starter")
    for address in (f"{bucket}/", bucket.replace("s3://", "S3://"), Path(bucket)):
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
