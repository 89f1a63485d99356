"""Read user-written TOML, and validate its tables with msgspec."""

import contextlib
import difflib
import tomllib
import types
import typing
from collections.abc import Collection, Mapping, Sequence
from datetime import date, datetime
from pathlib import Path
from typing import Any, Literal

import msgspec

from gnssrx.core.errors import GnssrxError

MAX_FILE_BYTES = 2**22

_TYPE_DESCRIPTIONS = {
    float: "a number", int: "a whole number", bool: "true or false", str: "text in quotes", dict: "a [table]",
    list: "a list, or tables in [[double brackets]]", datetime: "a date and time such as 2024-06-01T12:00:00",
}  # fmt: skip


def read_toml(path: Path) -> dict[str, Any]:
    """Parse the TOML file at `path`. The caller adds the file name to errors."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise GnssrxError(f"over {MAX_FILE_BYTES >> 20} MB, so not a file of settings. Check the name.")
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise GnssrxError(f"not TOML in UTF-8 ({error}). The manual has an example.") from None


def convert_table(table: Mapping[str, Any], key_types: Mapping[str, Any], location: str) -> dict[str, Any]:
    """Return `table` with each value converted to its key's type, or raise `GnssrxError` that names the key.

    Args:
        table: One TOML table, or keywords from Python.
        key_types: The msgspec type of each allowed key. A `Sequence` also accepts a single item, a `Literal` any
            letter case, and a `datetime` a date or ISO 8601 text. `Any` leaves validation to the caller.
        location: Where the table is, for messages, such as "in [sky]".
    """
    converted = {}
    for key, value in table.items():
        if key not in key_types:
            advice = suggest_nearest_name(str(key), key_types) or f" Use {', '.join(key_types)}."
            raise GnssrxError(f"{key!r:.40} is not a setting {location}.{advice}")
        try:
            converted[key] = msgspec.convert(_normalise_value(value, key_types[key]), key_types[key])
        except msgspec.ValidationError:
            expected = _describe_type(key_types[key])
            raise GnssrxError(f"Invalid {key}={value!r:.40} {location}: it must be {expected}.") from None
    return converted


def suggest_nearest_name(name: str, known_names: Collection[str]) -> str:
    """Return a sentence that suggests the closest of `known_names` to `name`, or an empty string."""
    return "".join(f" Did you mean {match}?" for match in difflib.get_close_matches(name.lower(), known_names, 1))


def _get_union_members(value_type: Any) -> list[Any]:
    if isinstance(value_type, typing.TypeAliasType):
        return _get_union_members(value_type.__value__)
    members = typing.get_args(value_type) if isinstance(value_type, types.UnionType) else [value_type]
    return [member for member in members if member is not types.NoneType]


def _normalise_value(value: Any, value_type: Any) -> Any:
    """Rewrite the spellings that `convert_table` allows and msgspec does not."""
    member, *alternatives = _get_union_members(value_type)
    if alternatives or value is None:
        return value
    if typing.get_origin(member) is Sequence:
        items = value if isinstance(value, list | tuple | range) else [value]
        return [_normalise_value(item, typing.get_args(member)[0]) for item in items]
    if typing.get_origin(member) is Literal and isinstance(value, str):
        return value.lower()
    if member is datetime and type(value) in (str, date):
        with contextlib.suppress(ValueError):
            return datetime.fromisoformat(str(value))
    return value.item() if type(value).__module__ == "numpy" and not value.ndim else value


def _describe_type(value_type: Any) -> str:
    descriptions = []
    for member in _get_union_members(value_type):
        origin, arguments = typing.get_origin(member), typing.get_args(member)
        if origin is Literal:
            descriptions.append(f"one of {', '.join(map(str, arguments))}")
        elif origin is Sequence:
            descriptions.append(f"{_describe_type(arguments[0])}, or a list of them")
        else:
            descriptions.append(_TYPE_DESCRIPTIONS.get(origin or member, str(member)))
    return " or ".join(descriptions)
