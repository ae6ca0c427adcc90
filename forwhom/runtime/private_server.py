"""A Prefect server for one command, run as a child process.

It listens on loopback, and ends when its standard input closes, which the system sees to even when the parent is
killed. It prints its address once it is ready. Its database is in a scratch folder, unless it is given a folder and a
port; it then also has the UI and the scheduler.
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

from forwhom.core.files import replacing
from forwhom.core.paths import cache_dir


def main() -> None:
    is_full = len(sys.argv) > 1
    home = Path(sys.argv[1] if is_full else tempfile.mkdtemp(prefix="forwhom-prefect-"))
    scratch = None if is_full else home
    threading.Thread(target=_end_with_parent, args=[scratch], daemon=True).start()
    try:
        listener = socket.create_server(("127.0.0.1", port := int(sys.argv[2]) if is_full else 0))
    except OSError as error:
        sys.exit(f"port {port} cannot be used ({error.strerror}). Choose another with --port.")
    home.mkdir(parents=True, exist_ok=True)
    # Migrating a new database takes as long as the rest of start-up, so an empty one is kept.
    template, database = cache_dir() / "prefect" / f"{version('prefect')}.db", home / "prefect.db"
    is_new = not database.exists()
    is_migrated = is_new and template.exists() and _copy_database(template, database)
    os.chdir(home)  # away from any .env or prefect.toml
    os.environ.update(
        PREFECT_HOME=str(home),
        PREFECT_API_DATABASE_MIGRATE_ON_START=str(not is_migrated),
        PREFECT_API_BLOCKS_REGISTER_ON_START="false",
        PREFECT_UI_ENABLED=str(is_full),
        PREFECT_UI_API_URL="/api",
        PREFECT_UI_STATIC_DIRECTORY=str(home / "ui"),
        PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT="false",
        # Prefect allows every origin, so any page open in a browser could change what a deployment runs.
        PREFECT_SERVER_CORS_ALLOWED_ORIGINS=f"http://127.0.0.1:{listener.getsockname()[1]}",
    )
    try:
        asyncio.run(_serve(listener, is_full, database, None if is_migrated or is_full else template))
    finally:
        if scratch:
            shutil.rmtree(scratch, ignore_errors=True)


async def _serve(listener: socket.socket, is_full: bool, database: Path, template: Path | None) -> None:
    gc.disable()  # nothing made during import is garbage
    import uvicorn
    from prefect.server.api.server import create_app

    # Nobody reads a scratch server's history, and the services that record it are most of its work.
    app = create_app(ephemeral=not is_full, webserver_only=not is_full, final=True)
    server = uvicorn.Server(uvicorn.Config(app, log_level="error", lifespan="on"))
    gc.freeze()
    gc.enable()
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


def _end_with_parent(scratch: Path | None) -> None:
    while os.read(sys.stdin.fileno(), 1):
        pass
    if scratch:
        shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    main()
