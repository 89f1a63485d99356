"""Type and range checks for the records of a scene."""

import math
from collections.abc import Collection, Iterable
from dataclasses import fields
from typing import Any

from gnssrx.core.argument_types import check_argument_type
from gnssrx.core.errors import ArgumentTypeError, GnssrxError
from gnssrx.ingest.typed_toml import suggest_nearest_name
from gnssrx.synth.curves import Curve, get_breakpoints, is_curve

_MAX_MAGNITUDE = 1e12  # keeps the kernels' code period numbers within int64


def require(condition: bool, message: str) -> None:
    """Raise `GnssrxError` with `message` unless `condition` is true."""
    if not condition:
        raise GnssrxError(message)


def require_range(name: str, value: float | None, minimum: float, maximum: float = math.inf) -> None:
    """Raise unless the parameter `name` is None or lies in the closed interval."""
    if value is not None:
        check_argument_type(name, value, float)
        limits = f"at least {minimum:g}" if maximum == math.inf else f"from {minimum:g} to {maximum:g}"
        require(minimum <= value <= maximum, f"Invalid {name}={value:g}: it must be {limits}.")


def require_positive(name: str, value: float | None) -> None:
    """Raise unless the parameter `name` is None or greater than 0."""
    if value is not None:
        require(value > 0, f"Invalid {name}={value:g}: it must be greater than 0.")


def require_choice(name: str, value: Any, choices: Collection[str]) -> None:
    """Raise unless the parameter `name` is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        suggestion = suggest_nearest_name(str(value), choices)
        raise GnssrxError(f"Invalid {name}={value!r:.40}: it must be one of {', '.join(choices)}.{suggestion}")


def require_keywords(keywords: Iterable[str], known: Collection[str], description: str) -> None:
    """Raise unless each of `keywords` is among the `known` settings of what `description` names."""
    for keyword in keywords:
        if keyword not in known:
            advice = suggest_nearest_name(keyword, known) or f" Use {', '.join(known)}."
            raise ArgumentTypeError(f"{keyword!r} is not a setting of {description}.{advice}")


def validate_fields(record: Any) -> None:
    """Raise unless each field of the dataclass `record` fits its annotation, and each number and curve is bounded."""
    for field in fields(record):
        name, value = field.name, getattr(record, field.name)
        if value is not None and field.type in (Curve, Curve | None):
            if not is_curve(value):
                raise GnssrxError(
                    f"Invalid {name}={value!r:.40}: it must be a number, or [seconds, value] pairs in order of time."
                )
            _require_magnitude(name, abs(get_breakpoints(value)).max())
        elif value is not field.default:
            check_argument_type(name, value, field.type)
            if value is not None and field.type in (float, float | None):
                _require_magnitude(name, abs(value))


def _require_magnitude(name: str, magnitude: float) -> None:
    require(magnitude <= _MAX_MAGNITUDE, f"Invalid `{name}`: it must be finite, and within ±{_MAX_MAGNITUDE:g}.")
