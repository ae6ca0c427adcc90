"""The published files of each benchmark: where they are pinned, and fetching them once."""

import hashlib
import logging
import os
import shutil
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_exponential

from forwhom.core.errors import ForwhomError, UsageError
from forwhom.core.files import replacing, sha256_of
from forwhom.core.paths import SOURCES, cache_dir
from forwhom.core.text import digest

log = logging.getLogger(__name__)

_WAYS_ROUND = "Set --mirror to a folder or server with the files, or give them to `build` or `calibrate` with --from."


@dataclass(frozen=True)
class PublishedFile:
    url: str
    path: str  # within the source
    sha256: str | None = None
    git_blob: str | None = None
    optional: bool = False
    other_urls: Sequence[str] = ()  # where its address is not certain
    token_host: str = "huggingface.co"  # the only one that is sent HF_TOKEN

    @property
    def name(self) -> str:
        return PurePosixPath(self.path).name

    @property
    def is_pinned(self) -> bool:
        return bool(self.sha256 or self.git_blob)

    def checksum_fault(self, file: Path) -> str | None:
        if self.sha256 and (found := sha256_of(file)) != self.sha256:
            return f"its sha256 is {found}, and the published file's is {self.sha256}"
        if self.git_blob and (found := _git_blob_of(file)) != self.git_blob:
            return f"its git blob id is {found}, and the published file's is {self.git_blob}"
        return None

    def is_this(self, file: Path) -> bool:
        """By checksum where one is pinned, and otherwise by name."""
        if self.is_pinned:
            return self.checksum_fault(file) is None
        return any(file.as_posix().endswith(f"/{place}") for place in self.places)

    @property
    def places(self) -> list[str]:
        """Where a copy may lie: under its own path, or by name alone where that is telling."""
        parts = PurePosixPath(self.path).parts
        if self.is_pinned or len(parts) < 4:
            return list(dict.fromkeys([self.name, self.path]))
        return [self.path, "/".join(parts[1:]), f"{parts[1]}_{self.name}"]


@dataclass(frozen=True)
class Release:
    benchmark: str
    name: str
    files: tuple[PublishedFile, ...]
    version: str | None = None  # the content hash of the dataset that the files give
    licence: str = "Not stated"

    def among(self, files: Sequence[Path]) -> list[Path] | None:
        """This release's files out of those given, in its own order, if all that it needs are there."""
        found = [(wanted, next(filter(wanted.is_this, files), None)) for wanted in self.files]
        if any(file is None and not wanted.optional for wanted, file in found):
            return None
        return [file for _, file in found if file]


@cache
def releases(benchmark: str) -> dict[str, Release]:
    """By name, the default first."""
    listed = tomllib.loads(SOURCES.read_text(encoding="utf-8")).get(benchmark, {})
    return {
        name: Release(
            benchmark,
            name,
            tuple(PublishedFile(url=f"{entry['url']}/{file['path']}", **file) for file in entry["files"]),
            entry.get("version"),
            entry.get("licence", "Not stated"),
        )
        for name, entry in listed.items()
    }


def is_named_as_published(benchmark: str, path: Path) -> bool:
    """Whether it has the name of one of the benchmark's published files, or of a part or a copy of one."""
    places = (place for each in releases(benchmark).values() for file in each.files for place in file.places)
    return any(path.absolute().match(f"{PurePosixPath(place).with_suffix('')}*") for place in places)


def _git_blob_of(path: Path) -> str:
    prefix = f"blob {path.stat().st_size}\0".encode()
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.sha1(prefix, usedforsecurity=False)).hexdigest()


def fetch(release: Release, mirror: str | None, *other_folders: str) -> list[Path]:
    """The release's files from the cache, or else from the mirror if one is set, or else from the source."""
    files, folders = [], [release.benchmark, *other_folders]
    for file in release.files:
        target = cache_dir() / "downloads" / release.benchmark / digest(file.url, length=8) / file.path
        if not target.exists() or file.checksum_fault(target):
            places = _mirror_places(mirror, folders, file) if mirror else [file.url, *file.other_urls]
            if not _fetch_first(places, file, target):
                if file.optional:
                    log.warning("%s is not available, so what needs it is left out.", file.name)
                    continue
                raise UsageError(f"{file.name} was not found at {' or '.join(map(_shown, places))}. {_WAYS_ROUND}")
        files.append(target)
    return files


def fetch_url(url: str) -> Path:
    """Afresh each time, since nothing pins what is there."""
    name = PurePosixPath(unquote(urlsplit(url).path)).name.lstrip(".") or "download"
    target = cache_dir() / "downloads" / "urls" / digest(url) / name
    if not _fetch_first([url], PublishedFile(url, name), target):
        raise UsageError(f"There is nothing at {_shown(url)}. Check the address.")
    return target


def _mirror_places(mirror: str, folders: Sequence[str], file: PublishedFile) -> list[str]:
    if mirror.startswith("file:"):
        mirror = url2pathname(urlsplit(mirror).path)
    roots = [*(f"{mirror.rstrip('/')}/{folder}" for folder in folders), mirror.rstrip("/")]
    return [f"{root}/{place}" for root in roots for place in file.places]


def _fetch_first(places: list[str], file: PublishedFile, target: Path) -> bool:
    for place in places:
        try:
            with replacing(target) as scratch:
                if is_url(place):
                    _download(place, scratch, file.token_host)
                else:
                    shutil.copyfile(place, scratch)
                if fault := file.checksum_fault(scratch):
                    raise UsageError(
                        f"{_shown(place)} has the wrong checksum: {fault}. It is damaged or another version. "
                        "Replace it with the published file, or give it to `build` or `calibrate` with --from."
                    )
            return True
        except (FileNotFoundError, NotADirectoryError):
            continue
    return False


def is_url(place: str) -> bool:
    return place.startswith(("http://", "https://"))


def _shown(place: str) -> str:
    """Without the password or the signature that an address may hold."""
    parts = urlsplit(place)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query="").geturl() if is_url(place) else place


class _Unavailable(ForwhomError):
    """A fault that may pass."""


@retry(
    retry=retry_if_exception_type(_Unavailable), stop=stop_after_attempt(3), wait=wait_exponential(0.5), reraise=True
)
def _download(url: str, target: Path, token_host: str) -> None:
    import httpx2

    logging.getLogger("httpx2").setLevel(logging.WARNING)  # it logs each address, with its password
    token = os.environ.get("HF_TOKEN") if urlsplit(url).hostname == token_host else None
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    failed = f"Could not download {_shown(url)}"
    try:
        with httpx2.stream("GET", url, headers=headers, follow_redirects=True, timeout=30) as response:
            if (status := response.status_code) == 200:
                log.info("Downloading %s", _shown(url))
                with target.open("wb") as file:
                    file.writelines(response.iter_bytes())
                return
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise _Unavailable(f"{failed} ({str(error) or type(error).__name__}). {_WAYS_ROUND}") from None
    if status == 404:
        raise FileNotFoundError(url)
    if token and status in (401, 403):
        raise ForwhomError(
            f"{failed} (HTTP {status}). The token in HF_TOKEN was sent, and may have expired or lack access. "
            "Renew it, or unset HF_TOKEN, which a public file does not need."
        )
    kind = _Unavailable if status >= 500 or status == 429 else ForwhomError
    raise kind(f"{failed} (HTTP {status}). {_WAYS_ROUND}")
