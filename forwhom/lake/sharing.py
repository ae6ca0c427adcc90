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

from forwhom.core.text import digest, well_formed
from forwhom.lake.files import read_json, write_json
from forwhom.lake.groups import LABEL, OWN_TEXT, PUBLISHED_TEXT
from forwhom.lake.root import Lake

SALT_FILE = "keys/salt.json"  # beside it are those of lakes that were copied into this one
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

    def of_user(self, user_id: str) -> str:
        """Longer, as there can be millions, and two must never be taken for one."""
        return "u" + self._keyed(f"user {well_formed(user_id).strip()}", 2 * _LENGTH)

    def _keyed(self, text: str, length: int = _LENGTH) -> str:
        return hmac.digest(self.salt.encode(), text.encode(), "sha256").hex()[:length]


def _keep_salt(lake: Lake, salt: str) -> None:
    if not (path := lake.live().path / SALT_FILE).exists() and lake.exists():
        lake.storage.write_once(path, json.dumps({"salt": salt}).encode())


def share_salts(source: Lake, target: Lake) -> None:
    """Ids that the source gave out can then be looked up. A target with no runs yet goes on to give the same ones."""
    for salt in (each.salt for each in _every_one(source)):
        target.storage.write_once(target.path / "keys" / f"{digest(salt)}.json", json.dumps({"salt": salt}).encode())
    if (source.path / SALT_FILE).exists() and not any(target.path.glob("runs/*/manifest.json")):
        write_json(target.path / SALT_FILE, read_json(source.path / SALT_FILE))


def _every_one(lake: Lake) -> list[Pseudonyms]:
    return [Pseudonyms(read_json(path)["salt"]) for path in lake.live().path.glob("keys/[!.]*.json")]


def ids_of_user(user_id: str, lake: Lake) -> set[str]:
    """Under this lake's key, and those of the lakes that were copied into it."""
    return {own.of_user(user_id) for own in _every_one(lake)}


def item_behind(pseudonym: str, item_ids: Collection[str], lake: Lake) -> str | None:
    return next((each for own in _every_one(lake) for each in item_ids if own.of_item(each) == pseudonym), None)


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
