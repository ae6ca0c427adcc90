import functools
import hashlib
import http.server
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from forwhom.core.errors import ForwhomError, UsageError
from forwhom.sources.published import PublishedFile, Release, fetch, fetch_url

CONTENT = b'[{"id": "1"}]'


class Site(http.server.SimpleHTTPRequestHandler):
    """Serves a folder, once it has given the server's `statuses`. A redirect leads to the server's `moved_to`."""

    def do_GET(self):
        self.server.tokens.append(self.headers["Authorization"])
        if not self.server.statuses:
            return super().do_GET()
        self.send_response(self.server.statuses.pop(0))
        self.send_header("Location", self.server.moved_to + self.path)
        return self.end_headers()


@contextmanager
def serving(statuses=(), moved_to=""):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Site, directory="site")) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.statuses, server.moved_to, server.tokens = list(statuses), moved_to, []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FORWHOM_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def site():
    with serving() as server:
        yield server.url


@pytest.fixture
def waits(monkeypatch):
    monkeypatch.setattr(time, "sleep", (seconds := []).append)
    return seconds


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


def test_an_unreachable_source_names_the_way_round_and_no_password(site, unused_port, waits):
    with pytest.raises(ForwhomError, match=r"Could not download.*--mirror") as caught:
        fetch(release(site), f"http://me:hunter2@127.0.0.1:{unused_port}")
    assert "hunter2" not in str(caught.value)
    assert waits == [0.5, 1]


def test_no_log_holds_a_password(site, write, caplog):
    write("site/items.json", CONTENT)
    caplog.set_level("DEBUG")
    fetch(release(site), site.replace("//", "//me:hunter2@"))
    assert "Downloading" in caplog.text
    assert "hunter2" not in caplog.text


def test_only_a_fault_that_may_pass_is_tried_again(write, waits):
    write("site/data/items.json", CONTENT)
    with serving([400, 503, 429]) as server:
        with pytest.raises(ForwhomError, match="HTTP 400"):
            fetch(release(server.url), None)
        assert fetch(release(server.url), None)[0].read_bytes() == CONTENT


def test_a_refused_token_is_named_and_not_shown(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_stale")
    with serving([401]) as hub, pytest.raises(ForwhomError, match=r"HTTP 401.*unset HF_TOKEN") as caught:
        fetch(release(hub.url, token_host="127.0.0.1"), None)
    assert "hf_stale" not in str(caught.value)


def test_a_token_goes_to_its_own_host_alone(write, monkeypatch):
    write("site/data/items.json", CONTENT)
    monkeypatch.setenv("HF_TOKEN", "hf_own")
    with serving() as other, serving([302], moved_to=other.url) as hub:
        fetch(release(hub.url, token_host="127.0.0.1"), None)
        fetch(release(other.url), None)
    assert (hub.tokens, other.tokens) == (["Bearer hf_own"], [None, None])


def test_addresses_that_differ_only_in_their_query_are_different_files(site, write):
    write("site/rows.json", "first")
    first = fetch_url(f"{site}/rows.json?page=1")
    write("site/rows.json", "second")
    assert (fetch_url(f"{site}/rows.json?page=2").read_text(), first.read_text()) == ("second", "first")
