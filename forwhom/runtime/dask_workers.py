"""Whether a cluster's worker can take part in a run."""

import socket
from importlib.metadata import version
from pathlib import Path
from urllib.parse import urlsplit

from forwhom.lake.root import Lake


def own_version() -> str:
    return version("forwhom")


def fault_of_worker(lake_path: str, leaders_version: str, prefect_url: str) -> str | None:
    """Run on each worker."""
    if own_version() != leaders_version:
        return f"has forwhom {own_version()}, and this is {leaders_version}. Install the same one there"
    if not Lake(Path(lake_path)).exists():
        return f"cannot see the lake. Put it on a file system that every worker has at {lake_path}"
    server = urlsplit(prefect_url)
    try:
        socket.create_connection((server.hostname, server.port or (443 if server.scheme == "https" else 80)), 5).close()
    except OSError:
        return "cannot reach the Prefect server. Set PREFECT_API_URL to one that every machine can"
    return None
