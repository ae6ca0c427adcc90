"""The base of the lake's JSON documents, which are validated as they are read."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, Self, TypeAlias, TypeVar

from pydantic import BaseModel, GetPydanticSchema, ValidationError

from forwhom.lake.files import damaged, read_json
from forwhom.lake.paths import LakePath

T = TypeVar("T")
Upgrade: TypeAlias = Callable[[Mapping[str, Any]], Mapping[str, Any]]
# Rows of a table that a document holds. They stay dicts, as `--json` prints them, and older ones may lack a column.
Rows: TypeAlias = Annotated[list[T], GetPydanticSchema(lambda _, schema_of: schema_of(list[dict[str, Any]]))]
Document: TypeAlias = Annotated[T, GetPydanticSchema(lambda _, schema_of: schema_of(dict[str, Any]))]  # one such dict


class Record(BaseModel, frozen=True, defer_build=True, extra="forbid"):
    """A field that older documents lack has a default."""

    upgraded: ClassVar[Upgrade] = dict  # from `upgrade.py`, if earlier versions stored it differently

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> Self:
        """Fields that it does not know are passed over."""
        return cls.model_validate(cls.upgraded(stored), extra="ignore")

    @classmethod
    def read(cls, path: LakePath) -> Self:
        """Raises Damaged."""
        stored = read_json(path)
        try:
            return cls.of(stored)
        except ValidationError as error:
            first = error.errors()[0]
            raise damaged(path, f"{'.'.join(map(str, first['loc'])) or 'all of it'}: {first['msg'].lower()}") from None
        except (LookupError, TypeError):
            raise damaged(path, "it lacks a field") from None

    def changed(self, **fields: Any) -> Self:
        return self.model_validate(vars(self) | fields)

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", warnings=False)
