import functools
import hashlib
import http.server
import threading
from pathlib import Path

import pytest

from forwhom.core.errors import ForwhomError, UsageError
from forwhom.sources import published
from forwhom.sources.published import PublishedFile, Release, fetch

CONTENT = b'[{"id": "1"}]'


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setenv("FORWHOM_CACHE_DIR", str(tmp_path / "cache"))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def release(url, **pin):
    pin = pin or {"sha256": hashlib.sha256(CONTENT).hexdigest()}
    return Release("bench", "v1", (PublishedFile(f"{url}/data/items.json", "data/items.json", **pin),))


def test_a_download_is_cached_and_a_damaged_copy_is_replaced(site, write):
    source = write("site/data/items.json", CONTENT)
    (cached,) = fetch(release(site), None)
    cached.write_bytes(b"damaged")
    assert fetch(release(site), None)[0].read_bytes() == CONTENT
    source.unlink()
    assert fetch(release(site), None) == [cached]


@pytest.mark.parametrize("place", ["items.json", "bench/items.json", "data/items.json", "bench/data/items.json"])
@pytest.mark.parametrize("kind", ["folder", "file", "http"])
def test_a_mirror_is_a_folder_or_an_address(site, write, place, kind):
    write(f"site/copy/{place}", CONTENT)
    mirror = {"folder": "site/copy", "file": Path("site/copy").absolute().as_uri(), "http": f"{site}/copy/"}[kind]
    assert fetch(release(site), mirror)[0].read_bytes() == CONTENT


def test_a_wrong_checksum_is_refused_and_not_kept(site, write):
    write("site/data/items.json", b"[]")
    with pytest.raises(UsageError, match="wrong checksum"):
        fetch(release(site), None)
    assert not [path for path in Path("cache").rglob("*") if path.is_file()]


def test_a_git_blob_id_pins_a_file_too(site, write):
    write("site/data/items.json", b"hello\n")
    assert fetch(release(site, git_blob="ce013625030ba8dba906f756967f9e9ca394464a"), None)
    with pytest.raises(UsageError, match="git blob"):
        fetch(release(site, git_blob="0" * 40), None)


def test_an_unreachable_source_names_the_way_round_and_no_password(site, unused_port, monkeypatch):
    monkeypatch.setattr(published, "ATTEMPTS", 1)
    with pytest.raises(ForwhomError, match=r"Could not download.*--mirror") as caught:
        fetch(release(site), f"http://me:hunter2@127.0.0.1:{unused_port}")
    assert "hunter2" not in str(caught.value)


def test_a_refused_token_is_named_and_not_shown(site, monkeypatch):
    monkeypatch.setattr(http.server.SimpleHTTPRequestHandler, "do_GET", lambda handler: handler.send_error(401))
    monkeypatch.setattr(published, "HUB_HOST", "127.0.0.1")
    monkeypatch.setenv("HF_TOKEN", "hf_stale")
    with pytest.raises(ForwhomError, match=r"HTTP 401.*unset HF_TOKEN") as caught:
        fetch(release(site), None)
    assert "hf_stale" not in str(caught.value)
