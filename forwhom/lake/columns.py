"""A table's columns, read from the TypedDict that describes its rows. The order of the fields is theirs."""

from typing import Annotated, Any, get_args, get_origin, get_type_hints

from forwhom.lake.tables import BOOLEAN, INTEGER, JSON, NUMBER, TEXT, TEXT_MAP, TIME, Columns, ColumnType

Time = Annotated[str, TIME]  # ISO 8601, in UTC

_KNOWN: dict[Any, ColumnType] = {
    str: TEXT,
    int: INTEGER,
    float: NUMBER,
    bool: BOOLEAN,
    Time: TIME,
    list[str]: [TEXT],
    dict[str, str]: TEXT_MAP,
}


def columns_of(record: type) -> Columns:
    return {name: _column_type(hint) for name, hint in get_type_hints(record, include_extras=True).items()}


def _column_type(hint: Any) -> ColumnType:
    if hint in _KNOWN:
        return _KNOWN[hint]
    return JSON if get_origin(hint) is dict else _column_type(get_args(hint)[0])  # the X of `X | None`
