"""What a builder model is asked to fill in: a Pydantic model, as a JSON schema and as a prompt shows it."""

import json
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, Generic, TypeVar

from pydantic import AfterValidator, BaseModel, ValidationError

from forwhom.models.judging.verdicts import InvalidVerdict, json_objects, object_schema
from forwhom.sources.masking import masked
from forwhom.sources.records import clean

FormT = TypeVar("FormT", bound=BaseModel)

# Models invent mail addresses and phone numbers, which may be somebody's.
Written = Annotated[str, AfterValidator(lambda text: masked(clean(text)))]


@dataclass(frozen=True)
class Form(Generic[FormT]):
    model: type[FormT]
    count: int = 1  # how many entries its lists should have

    @property
    def json_schema(self) -> dict[str, Any]:
        return _strict_schema(self.model)

    @property
    def template(self) -> str:
        return _template(self.json_schema)

    def parse(self, reply: str, *, truncated: bool = False) -> FormT:
        objects = [found for _, _, found in json_objects(reply) if found.keys() & self.model.model_fields.keys()]
        if truncated or not objects:
            raise InvalidVerdict("the reply was cut short" if truncated else "the reply holds no such JSON object")
        try:
            return self.model.model_validate(objects[-1])
        except ValidationError as error:
            mistake = error.errors()[0]
            raise InvalidVerdict(f"{'.'.join(map(str, mistake['loc']))}: {mistake['msg']}") from None


@cache
def _strict_schema(model: type[BaseModel]) -> dict[str, Any]:
    """Without references or extras, which some servers' grammars do not follow."""
    whole = model.model_json_schema()

    def strict(node: dict[str, Any]) -> dict[str, Any]:
        node = whole["$defs"][node["$ref"].rpartition("/")[2]] if "$ref" in node else node
        if node["type"] == "object":
            return object_schema({name: strict(each) for name, each in node["properties"].items()})
        if node["type"] == "array":
            return {"type": "array", "items": strict(node["items"])}
        return {name: node[name] for name in ("type", "enum") if name in node}

    return strict(whole)


def _template(node: dict[str, Any]) -> str:
    if node["type"] == "object":
        return "{" + ", ".join(f'"{name}": {_template(each)}' for name, each in node["properties"].items()) + "}"
    if node["type"] == "array":
        return f"[{_template(node['items'])}, ...]"
    plain = "true or false" if node["type"] == "boolean" else "text"
    return f"<{' or '.join(map(json.dumps, node.get('enum', []))) or plain}>"
