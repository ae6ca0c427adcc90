"""What may leave the lake. Every output that is made to be shared names people through an `Audience`.

Scenarios, replies, reasons and errors never go into such an output. Names and ids may, and only as this says.
"""

import hmac
import json
import secrets
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from forwhom.lake.files import read_json
from forwhom.lake.groups import LABEL, OWN_TEXT, PUBLISHED_TEXT
from forwhom.lake.root import Lake

SALT_FILE = "salt.json"
ITEM_PREFIX = "id-"
_LENGTH = 12  # a group's id that is a plain hash has 10 characters
_OF_THIS_PROCESS = secrets.token_hex(16)


@dataclass(frozen=True)
class Pseudonyms:
    """Ids that only the lake can resolve. A plain hash would let an outsider confirm a guess."""

    salt: str = _OF_THIS_PROCESS

    @classmethod
    def of(cls, lake: Lake) -> Self:
        """A lake that has no salt, and cannot be written to, gets ids that nobody can resolve."""
        with suppress(OSError):
            _keep_salt(lake, secrets.token_hex(16))
            return cls(read_json(lake.live().path / SALT_FILE)["salt"])
        return cls()

    def of_item(self, item_id: str) -> str:
        return ITEM_PREFIX + self._keyed(item_id)

    def of_group(self, group_id: str) -> str:
        return group_id if len(group_id) == _LENGTH else self._keyed(group_id)

    def _keyed(self, text: str) -> str:
        return hmac.digest(self.salt.encode(), text.encode(), "sha256").hex()[:_LENGTH]


def _keep_salt(lake: Lake, salt: str) -> None:
    if not (path := lake.live().path / SALT_FILE).exists() and lake.exists():
        lake.storage.write_once(path, json.dumps({"salt": salt}).encode())


def share_salt(source: Lake, target: Lake) -> None:
    """Unless the target has its own."""
    with suppress(FileNotFoundError):
        _keep_salt(target, read_json(source.path / SALT_FILE)["salt"])


@dataclass(frozen=True)
class Audience:
    kinds: Collection[str]  # of name that it may see
    pseudonyms: Pseudonyms = Pseudonyms()  # for what was stored with a plain hash

    def may_see(self, kind: str) -> bool:
        return kind in self.kinds

    def group_id(self, stored: str, kind: str) -> str:
        return stored if self.may_see(kind) else self.pseudonyms.of_group(stored)


TEAM = Audience((LABEL, PUBLISHED_TEXT, OWN_TEXT))  # the terminal, JSON, pytest and the report
CHANNEL = Audience((LABEL, PUBLISHED_TEXT))  # the webhook, Markdown and JUnit
NOBODY = Audience(())


def outsiders(lake: Lake) -> Audience:
    """For `report --no-text`."""
    return Audience((LABEL,), Pseudonyms.of(lake))
