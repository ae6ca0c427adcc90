"""The four requests that a lake needs, through each cloud's own SDK. Each is tried once: `Bucket` does the retrying."""

import logging
import os
import shutil
from collections.abc import Iterator
from datetime import datetime
from typing import IO, NamedTuple, Protocol

CONNECT_SECONDS, READ_SECONDS = 5, 15
CONNECTIONS = 32


class Stored(NamedTuple):
    """What a listing says of an object."""

    size: int
    modified: float  # in seconds since the epoch
    version: str  # changes whenever the object does


class Answer(NamedTuple):
    """What a store said to a request that failed."""

    status: int
    code: str


Listing = Iterator[tuple[str, Stored | None]]  # None for a folder


class Driver(Protocol):
    """Keys are within the bucket."""

    def __init__(self, bucket: str) -> None: ...

    def list(self, prefix: str, *, deep: bool) -> Listing: ...

    def get(self, key: str, into: IO[bytes], part: range | None) -> None: ...

    def put(self, key: str, content: IO[bytes], *, only_new: bool) -> None: ...

    def delete(self, key: str) -> None: ...

    def answer_in(self, error: Exception) -> Answer | None:
        """None if the store was not reached."""


def _stored(size: int, modified: datetime, tag: str) -> Stored:
    return Stored(size, modified.timestamp(), f"{tag} {modified.isoformat()} {size}")


class S3(Driver):
    def __init__(self, bucket: str) -> None:
        import boto3
        from botocore.config import Config

        logging.getLogger("botocore").setLevel(logging.WARNING)
        config = Config(
            connect_timeout=CONNECT_SECONDS,
            read_timeout=READ_SECONDS,
            retries={"total_max_attempts": 1},
            max_pool_connections=CONNECTIONS,
        )
        self._bucket, self._client = bucket, boto3.Session().client("s3", config=config)

    def list(self, prefix: str, *, deep: bool) -> Listing:
        pages = self._client.get_paginator("list_objects_v2")
        for page in pages.paginate(Bucket=self._bucket, Prefix=prefix, **({} if deep else {"Delimiter": "/"})):
            yield from ((each["Prefix"], None) for each in page.get("CommonPrefixes", []))
            for each in page.get("Contents", []):
                yield each["Key"], _stored(each["Size"], each["LastModified"], each["ETag"])

    def get(self, key: str, into: IO[bytes], part: range | None) -> None:
        within = {"Range": f"bytes={part.start}-{part.stop - 1}"} if part else {}
        shutil.copyfileobj(self._client.get_object(Bucket=self._bucket, Key=key, **within)["Body"], into)

    def put(self, key: str, content: IO[bytes], *, only_new: bool) -> None:
        from boto3.s3.transfer import TransferConfig

        if only_new:
            self._client.put_object(Bucket=self._bucket, Key=key, Body=content, IfNoneMatch="*")
        else:  # in parts, if it is large
            self._client.upload_fileobj(content, self._bucket, key, Config=TransferConfig(use_threads=False))

    def delete(self, key: str) -> None:
        self._client.delete_object(Bucket=self._bucket, Key=key)

    def answer_in(self, error: Exception) -> Answer | None:
        from botocore.exceptions import ClientError

        if not isinstance(error, ClientError):
            return None
        return Answer(error.response["ResponseMetadata"]["HTTPStatusCode"], error.response["Error"].get("Code", ""))


class Azure(Driver):
    """It asks nothing of the account, so a key for one container is enough."""

    def __init__(self, bucket: str) -> None:
        from azure.identity import DefaultAzureCredential
        from azure.storage.blob import ContainerClient

        logging.getLogger("azure").setLevel(logging.ERROR)
        waits = {"retry_total": 0, "connection_timeout": CONNECT_SECONDS, "read_timeout": READ_SECONDS}
        settings = {name.removeprefix("AZURE_STORAGE_"): value for name, value in os.environ.items() if value}
        if connection := settings.get("CONNECTION_STRING"):
            self._client = ContainerClient.from_connection_string(connection, bucket, **waits)
        elif account := settings.get("ACCOUNT_NAME"):
            credential = settings.get("ACCOUNT_KEY") or settings.get("SAS_TOKEN") or DefaultAzureCredential()
            self._client = ContainerClient(f"https://{account}.blob.core.windows.net", bucket, credential, **waits)
        else:
            raise ValueError("no account is named")

    def list(self, prefix: str, *, deep: bool) -> Listing:
        for each in (self._client.list_blobs if deep else self._client.walk_blobs)(prefix, include=["metadata"]):
            if each.name.endswith("/"):
                yield each.name, None
            elif "hdi_isfolder" not in (each.metadata or {}):  # an account with a hierarchical namespace lists those
                yield each.name, _stored(each.size, each.last_modified, each.etag)

    def get(self, key: str, into: IO[bytes], part: range | None) -> None:
        self._client.download_blob(key, *((part.start, len(part)) if part else ())).readinto(into)

    def put(self, key: str, content: IO[bytes], *, only_new: bool) -> None:
        self._client.upload_blob(key, content, overwrite=not only_new)

    def delete(self, key: str) -> None:
        self._client.delete_blob(key)

    def answer_in(self, error: Exception) -> Answer | None:
        status = getattr(error, "status_code", None)
        code = getattr(error, "error_code", None) or ""
        return Answer(status, getattr(code, "value", code)) if status else None


class Google(Driver):
    def __init__(self, bucket: str) -> None:
        from google.cloud.storage import Client

        self._bucket = Client(project=None).bucket(bucket)
        self._once = {"retry": None, "timeout": (CONNECT_SECONDS, READ_SECONDS)}

    def list(self, prefix: str, *, deep: bool) -> Listing:
        found = self._bucket.list_blobs(prefix=prefix, delimiter=None if deep else "/", **self._once)
        yield from ((each.name, _stored(each.size, each.updated, str(each.generation))) for each in found)
        yield from ((name, None) for name in found.prefixes)

    def get(self, key: str, into: IO[bytes], part: range | None) -> None:
        within = {"start": part.start, "end": part.stop - 1} if part else {}
        self._bucket.blob(key).download_to_file(into, **within, **self._once)

    def put(self, key: str, content: IO[bytes], *, only_new: bool) -> None:
        size, condition = content.seek(0, os.SEEK_END), {"if_generation_match": 0} if only_new else {}
        self._bucket.blob(key).upload_from_file(content, rewind=True, size=size, **condition, **self._once)

    def delete(self, key: str) -> None:
        self._bucket.blob(key).delete(**self._once)

    def answer_in(self, error: Exception) -> Answer | None:
        status = getattr(error, "code", None)
        code = "NoSuchBucket" if "bucket does not exist" in str(error) else ""
        return Answer(int(status), code) if isinstance(status, int) else None
