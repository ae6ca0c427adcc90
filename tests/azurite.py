"""A real Azure Blob server on loopback: Azurite, Microsoft's emulator. It has the methods of `S3Server`."""

import base64
import os
import shutil
import socket
import subprocess
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from secrets import token_hex

import fsspec
from azure.core.exceptions import AzureError
from azure.storage.blob import ContainerClient, generate_container_sas

from tests.s3 import BUCKET

AZURITE = shutil.which("azurite-blob") or shutil.which(
    "azurite-blob", path=Path(__file__).parents[1] / ".tools/azurite/node_modules/.bin"
)
ACCOUNT, KEY = "team", base64.b64encode(b"the writer's secret").decode()


class AzureServer:
    """The writer has the account's key, and the reader a signature for one container."""

    scheme, secrets, how_to_give_keys = "az", (KEY,), "Set AZURE_STORAGE_CONNECTION_STRING"

    def __init__(self, folder):
        self._folder = folder
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self._port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self._port}"
        self.variables, self.reader = self.through(self._port), self.signed("rl")
        self.wrong_key = self.through(self._port, f"AccountKey={base64.b64encode(b'mistyped-secret').decode()}")
        self.client = ContainerClient.from_connection_string(*self.variables.values(), BUCKET, retry_total=0)

    def through(self, port, key=f"AccountKey={KEY}"):
        connection = f"AccountName={ACCOUNT};{key};BlobEndpoint=http://127.0.0.1:{port}/{ACCOUNT}"
        return {"AZURE_STORAGE_CONNECTION_STRING": connection}

    def signed(self, rights):
        expiry = datetime.now(UTC) + timedelta(days=1)
        signature = generate_container_sas(ACCOUNT, BUCKET, KEY, permission=rights, expiry=expiry)
        return self.through(self._port, f"SharedAccessSignature={signature}")

    def file_system(self):
        (connection,) = self.variables.values()
        return fsspec.filesystem("az", connection_string=connection, use_listings_cache=False, skip_instance_cache=True)

    def start(self):
        flags = f"--blobHost 127.0.0.1 --blobPort {self._port} --disableTelemetry --skipApiVersionCheck --silent -l ."
        with (self._folder / "azurite.log").open("ab") as log:
            variables = os.environ | {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{KEY}"}
            command = [AZURITE, *flags.split()]
            self._process = subprocess.Popen(command, cwd=self._folder, env=variables, stdout=log, stderr=log)
        return self

    def wait(self):
        deadline = time.monotonic() + 90
        while True:
            try:
                if not self.client.exists():
                    self.client.create_container()
                return self
            except AzureError:
                assert self._process.poll() is None, (self._folder / "azurite.log").read_text()[-2000:]
                assert time.monotonic() < deadline
                time.sleep(0.1)

    def stop(self):
        self._process.terminate()  # a kill would lose what it has not yet saved
        self._process.wait()

    def new_lake(self):
        return f"az://{BUCKET}/lake-{token_hex(4)}"

    def keys(self, url):
        return [
            name.removeprefix(f"{_key(url)}/") for name in self.client.list_blob_names(name_starts_with=f"{_key(url)}/")
        ]

    def get(self, url):
        return self.client.download_blob(_key(url)).readall()

    def put(self, url, content):
        self.client.upload_blob(_key(url), content, overwrite=True)


def _key(url):
    return url.removeprefix(f"az://{BUCKET}/")
