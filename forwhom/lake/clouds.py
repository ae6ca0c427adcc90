"""The kinds of object storage that can hold a lake, and their addresses."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import accumulate

from forwhom.core.errors import UsageError
from forwhom.lake.drivers import S3, Azure, Driver, Google

# One slash is what pathlib leaves of two, and one letter is a Windows drive.
_URL = re.compile(r"\s*(?P<scheme>[A-Za-z][\w+.-]+):/+(?P<rest>.*)", re.DOTALL)
_SECRET_VARIABLE = re.compile(r"(AWS|AZURE|GOOGLE|GCS)\w*(KEY|SECRET|TOKEN|STRING|PASSWORD)\w*")


@dataclass(frozen=True)
class Cloud:
    extra: str  # forwhom's, which is also the scheme
    package: str
    credentials: str  # how to give them
    driver: Callable[[str], Driver]


CLOUDS = {
    "s3": Cloud(
        "s3",
        "boto3",
        "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, and outside AWS also AWS_ENDPOINT_URL.",
        S3,
    ),
    "gs": Cloud(
        "gs",
        "google.cloud.storage",
        "Set GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`.",
        Google,
    ),
    "az": Cloud(
        "az",
        "azure.storage.blob",
        "Set AZURE_STORAGE_CONNECTION_STRING, or AZURE_STORAGE_ACCOUNT_NAME and `az login`.",
        Azure,
    ),
}
_OTHER_SPELLINGS = {"s3a": "s3", "s3n": "s3", "gcs": "gs", "abfs": "az", "abfss": "az", "azure": "az", "wasbs": "az"}


def is_url(place: object) -> bool:
    return bool(_URL.match(str(place)))


def parse_url(url: str) -> tuple[Cloud, str]:
    """Its cloud, and BUCKET/FOLDER. No message repeats it, since it may hold a password."""
    found = _URL.match(url)
    assert found
    scheme, rest = found["scheme"].lower(), found["rest"].strip()
    if scheme not in CLOUDS:
        meant = f"Write it as {_OTHER_SPELLINGS[scheme]}://BUCKET/FOLDER." if scheme in _OTHER_SPELLINGS else None
        usual = "Give a folder's path, or an address that starts with s3://, gs:// or az://."
        raise UsageError(f"A lake cannot be at {scheme}://. {meant or usual}")
    cloud, parts = CLOUDS[scheme], [part for part in rest.split("/") if part]
    if not parts or not re.fullmatch(r"[\w.-]+", parts[0]) or re.search(r"[?#*\[@]", rest) or {".", ".."} & {*parts}:
        raise UsageError(
            f"Write the lake's address as {scheme}://BUCKET/FOLDER, with no key, port, query or wildcard in it. "
            f"{cloud.credentials}"
        )
    if not all(map(find_spec, accumulate(cloud.package.split("."), "{}.{}".format))):
        raise UsageError(f"A lake at {scheme}:// needs the `{scheme}` extra: pip install 'forwhom[{scheme}]'")
    return cloud, "/".join(parts)


def connection_settings() -> tuple[tuple[str, str], ...]:
    """The variables that decide where requests go, and as whom."""
    names = sorted(name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "STORAGE_EMULATOR")))
    return tuple((name, os.environ[name]) for name in names)


def without_secrets(text: str) -> str:
    """A store's error can quote the key, or a signed address."""
    for name, value in os.environ.items():
        if _SECRET_VARIABLE.fullmatch(name) and len(value) > 3:
            within = re.findall(r"(?:AccountKey|sig)=([^;&]{4,})", value)  # of a connection string
            for secret in (value.strip(), repr(value)[1:-1], *within):
                text = text.replace(secret, "***")
    text = re.sub(r"sig=[^&\s]+", "sig=***", text)
    return re.sub(r"(https?://)(?:[^\s/@]*@)?([^\s?\"']*)(?:\?[^\s\"']*)?", r"\1\2", text)
