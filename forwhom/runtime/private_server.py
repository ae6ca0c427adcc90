"""A Prefect server for one command, run as a child process.

It listens on loopback, and ends when its standard input closes, which the system sees to even when the parent is
killed. It prints its address once it is ready. Its database is in a scratch folder, unless it is given a folder and a
port; it then also has the UI and the scheduler.
"""

import asyncio
import gc
import os
import shutil
import socket
import sys
import tempfile
import threading
from pathlib import Path


def main() -> None:
    is_full = len(sys.argv) > 1
    home = Path(sys.argv[1] if is_full else tempfile.mkdtemp(prefix="forwhom-prefect-"))
    scratch = None if is_full else home
    threading.Thread(target=_end_with_parent, args=[scratch], daemon=True).start()
    try:
        listener = socket.create_server(("127.0.0.1", port := int(sys.argv[2]) if is_full else 0))
    except OSError as error:
        sys.exit(f"port {port} cannot be used ({error.strerror}). Choose another with --port.")
    home.mkdir(0o700, parents=True, exist_ok=True)
    os.chdir(home)  # away from any .env or prefect.toml
    os.environ.update(
        PREFECT_HOME=str(home),
        PREFECT_API_BLOCKS_REGISTER_ON_START="false",
        PREFECT_UI_ENABLED=str(is_full),
        PREFECT_UI_API_URL="/api",
        PREFECT_UI_STATIC_DIRECTORY=str(home / "ui"),
        PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT="false",
        # Prefect allows every origin, so any page open in a browser could change what a deployment runs.
        PREFECT_SERVER_CORS_ALLOWED_ORIGINS=f"http://127.0.0.1:{listener.getsockname()[1]}",
    )
    try:
        asyncio.run(_serve(listener, is_full))
    finally:
        if scratch:
            shutil.rmtree(scratch, ignore_errors=True)


async def _serve(listener: socket.socket, is_full: bool) -> None:
    gc.disable()  # nothing made during import is garbage
    import uvicorn
    from prefect.server.api.server import create_app

    app = create_app(ephemeral=not is_full)
    if not is_full:
        await _create_tables()
    # The lifespan runs the migrations, and the services that keep a history. Nobody reads a scratch server's.
    server = uvicorn.Server(uvicorn.Config(app, log_level="error", lifespan="on" if is_full else "off"))
    gc.freeze()
    gc.enable()
    serving = asyncio.create_task(server.serve([listener]))
    while not server.started:
        if serving.done():
            return
        await asyncio.sleep(0.02)
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/api", flush=True)
    await serving


async def _create_tables() -> None:
    """As Prefect's models describe them today, which takes a fiftieth of the time that its migrations do."""
    from prefect.server.database import provide_database_interface
    from sqlalchemy.schema import CreateIndex, CreateTable

    database = provide_database_interface()
    async with (await database.engine()).begin() as connection:
        for table in database.Base.metadata.tables.values():
            await connection.execute(CreateTable(table))
            for index in table.indexes:
                if index.unique:  # the others only speed up a long history
                    await connection.execute(CreateIndex(index))


def _end_with_parent(scratch: Path | None) -> None:
    while os.read(sys.stdin.fileno(), 1):
        pass
    if scratch:
        shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    main()
