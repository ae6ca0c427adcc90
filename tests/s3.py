"""A real S3 server on loopback: SeaweedFS, with one identity that may write and one that may only read."""

import json
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path
from secrets import token_hex
from types import MappingProxyType

import botocore.session
import fsspec
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError


def installed(program):
    """On the path, or where `.ci/run` puts it."""
    return shutil.which(program) or shutil.which(program, path=Path(__file__).parents[1] / ".tools/conda/bin")


WEED = installed("weed")
BUCKET = "bucket"
WRITER = {"AWS_ACCESS_KEY_ID": "WRITERKEY7Q4X", "AWS_SECRET_ACCESS_KEY": "writer-secret-9f3k2m"}
READER = {"AWS_ACCESS_KEY_ID": "READERKEY2M8Z", "AWS_SECRET_ACCESS_KEY": "reader-secret-5t1w7c"}
_PORTS = [f"-{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]


class S3Server:
    scheme, secrets, reader = "s3", (*WRITER.values(),), READER
    wrong_key, how_to_give_keys = (
        MappingProxyType({"AWS_SECRET_ACCESS_KEY": "mistyped-secret"}),
        "Set AWS_ACCESS_KEY_ID",
    )

    def __init__(self, folder):
        self._folder = folder
        with ExitStack() as stack:
            free = [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in _PORTS]
        self._ports = [f"{flag}={port}" for flag, port in zip(_PORTS, free, strict=True)]
        self.url = f"http://127.0.0.1:{free[0]}"
        # Without the last, a test that lacks keys would make botocore ask a cloud's metadata address for some.
        self.variables = {"AWS_ENDPOINT_URL": self.url, **WRITER, "AWS_EC2_METADATA_DISABLED": "true"}
        identities = [_identity(WRITER, "Admin", "Read", "Write", "List"), _identity(READER, "Read", "List")]
        (folder / "s3.json").write_text(json.dumps({"identities": identities}))
        self.client = botocore.session.get_session().create_client(
            "s3",
            "us-east-1",
            endpoint_url=self.url,
            aws_access_key_id=WRITER["AWS_ACCESS_KEY_ID"],
            aws_secret_access_key=WRITER["AWS_SECRET_ACCESS_KEY"],
            config=Config(retries={"total_max_attempts": 1}),
        )

    def through(self, port):
        return {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}"}

    def file_system(self):
        return fsspec.filesystem("s3", use_listings_cache=False, skip_instance_cache=True)

    def start(self):
        flags = "-s3 -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -s3.port.iceberg=0 -dir=. "
        flags += "-s3.config=s3.json -volume.max=40 -master.volumeSizeLimitMB=256 -volume.minFreeSpace=0 "
        flags += "-master.electionTimeout=200ms -master.heartbeatInterval=50ms"
        with (self._folder / "weed.log").open("ab") as log:
            command = [WEED, "server", *flags.split(), *self._ports]
            self._process = subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log)
        return self

    def wait(self):
        deadline = time.monotonic() + 90
        while True:
            try:
                if not self.client.list_buckets()["Buckets"]:
                    self.client.create_bucket(Bucket=BUCKET)
                self.client.put_object(Bucket=BUCKET, Key="ready", Body=b"x" * 2000)
                return self
            except (BotoCoreError, ClientError):
                assert self._process.poll() is None, (self._folder / "weed.log").read_text()[-2000:]
                assert time.monotonic() < deadline
                time.sleep(0.1)

    def stop(self):
        self._process.kill()
        self._process.wait()

    def new_lake(self):
        return f"s3://{BUCKET}/lake-{token_hex(4)}"

    def keys(self, url):
        """Relative to the URL."""
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=BUCKET, Prefix=_key(url) + "/")
        return [each["Key"].removeprefix(_key(url) + "/") for page in pages for each in page.get("Contents", [])]

    def get(self, url):
        return self.client.get_object(Bucket=BUCKET, Key=_key(url))["Body"].read()

    def put(self, url, content):
        self.client.put_object(Bucket=BUCKET, Key=_key(url), Body=content)


def _key(url):
    return url.removeprefix(f"s3://{BUCKET}/")


def _identity(keys, *actions):
    key, secret = keys.values()
    return {"name": key, "credentials": [{"accessKey": key, "secretKey": secret}], "actions": actions}
