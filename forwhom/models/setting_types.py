"""What every table of settings is built on, and the check on an address."""

import ast
import inspect
import re
from itertools import pairwise
from urllib.parse import parse_qsl, urlsplit

from pydantic import BaseModel, ConfigDict

CREDENTIAL = re.compile(r"key$|secret|password|token$|auth|signature|^sig$|cookie|credential", re.IGNORECASE)
# Narrower, since the fields of a body have all sorts of names.
SECRET_FIELD = re.compile(r"api[_-]?key|secret|password|authorization|(access|auth)[_-]?token", re.IGNORECASE)


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, hide_input_in_errors=True)


def check_url(url: str) -> str:
    try:
        parts = urlsplit(url.strip())
        parts.port  # noqa: B018 - raises on a port that is no number
    except ValueError:
        parts = urlsplit("")
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("must be an address such as http://localhost:8000/v1")
    if parts.username or parts.password or any(CREDENTIAL.search(name) for name, _ in parse_qsl(parts.query)):
        raise ValueError("holds a credential, and addresses are recorded with each run; use api_key_env or headers")
    path = re.sub(r"/chat/completions$|(?<=/v1)/(responses|messages)$", "", parts.path.rstrip("/"))
    return parts._replace(path=path).geturl()


def descriptions(model: type[BaseModel]) -> dict[str, str]:
    """The docstring below each field. Pydantic can read these too, but would do so each time forwhom starts."""
    found = {}
    for base in reversed(model.__mro__[: model.__mro__.index(BaseModel)]):
        for field, below in pairwise(ast.iter_child_nodes(ast.parse(inspect.getsource(base)).body[0])):
            if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr):
                found[ast.unparse(field.target)] = " ".join(ast.literal_eval(below.value).split())
    return found
