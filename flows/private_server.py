"""A Prefect server for one command, run as a child process.

It listens on loopback, keeps its database in a scratch folder, and ends when its standard input closes, which the
system sees to even when the parent is killed. It prints its address once it is ready.
"""

import asyncio
import contextlib
import gc
import os
import shutil
import socket
import sqlite3
import sys
import tempfile
import threading
from importlib.metadata import version
from pathlib import Path

from forwhom.lake.files import replacing
from forwhom.paths import cache_dir


def main() -> None:
    home = Path(tempfile.mkdtemp(prefix="forwhom-prefect-"))
    threading.Thread(target=_end_with_parent, args=[home], daemon=True).start()
    # Migrating a new database takes as long as the rest of start-up, so an empty one is kept.
    template, database = cache_dir() / "prefect" / f"{version('prefect')}.db", home / "prefect.db"
    is_migrated = template.exists() and _copy_database(template, database)
    os.chdir(home)  # away from any .env or prefect.toml
    os.environ.update(
        PREFECT_HOME=str(home),
        PREFECT_API_DATABASE_MIGRATE_ON_START=str(not is_migrated),
        PREFECT_API_BLOCKS_REGISTER_ON_START="false",
        PREFECT_UI_ENABLED="false",
    )
    try:
        asyncio.run(_serve(database, None if is_migrated else template))
    finally:
        shutil.rmtree(home, ignore_errors=True)


async def _serve(database: Path, template: Path | None) -> None:
    gc.disable()  # nothing made during import is garbage
    import uvicorn
    from prefect.server.api.server import create_app

    server = uvicorn.Server(uvicorn.Config(create_app(ephemeral=True, final=True), log_level="error", lifespan="on"))
    gc.freeze()
    gc.enable()
    listener = socket.create_server(("127.0.0.1", 0))
    serving = asyncio.create_task(server.serve([listener]))
    while not server.started:
        if serving.done():
            return
        await asyncio.sleep(0.02)
    if template:
        with contextlib.suppress(OSError), replacing(template) as scratch:
            _copy_database(database, scratch)
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/api", flush=True)
    await serving


def _copy_database(source: Path, target: Path) -> bool:
    try:
        with contextlib.closing(sqlite3.connect(source)) as database:
            database.execute("SELECT version_num FROM alembic_version")
            database.execute("VACUUM INTO ?", [str(target)])
    except sqlite3.Error:
        target.unlink(missing_ok=True)
        return False
    return True


def _end_with_parent(home: Path) -> None:
    while os.read(sys.stdin.fileno(), 1):
        pass
    shutil.rmtree(home, ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    main()
