"""The interactive SQL prompt."""

import re
from collections.abc import Callable

from duckdb import DuckDBPyRelation
from prompt_toolkit import PromptSession
from prompt_toolkit.completion import WordCompleter

from forwhom.cli.terminal import say, warn
from forwhom.core.errors import UsageError
from forwhom.lake.views import Views


def interact(views: Views, show: Callable[[DuckDBPyRelation], None]) -> None:
    session: PromptSession[str] = PromptSession(completer=WordCompleter(views.names), complete_while_typing=False)
    greeting = f"Views: {', '.join(views.names)}\nEnd a query with ; and leave with .quit or Ctrl-D."
    say(greeting)
    pending = ""
    while True:
        try:
            line = session.prompt("     ... " if pending else "forwhom> ")
            command = "" if pending and not line.startswith(".") else line.strip().lstrip(".\\").rstrip(";").lower()
            if command in ("quit", "exit", "q"):
                return
            if command in ("help", "tables", "views"):
                say(greeting)
                continue
            pending = f"{pending}\n{line}".strip()
            if re.search(r";\s*(--.*)?$", pending):
                query, pending = pending, ""
                views.refresh()
                views.query(query, show)
        except UsageError as error:
            warn(str(error))
        except KeyboardInterrupt:
            pending = ""
        except EOFError:
            return
