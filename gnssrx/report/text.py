"""Results as plain text: aligned tables and verdicts."""

import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from gnssrx.analysis.notes import format_names

type TextTable = tuple[Sequence[str], Sequence[Sequence[str]]]
"""A header and rows."""

_LINE_WIDTH = 110


def format_number(value: float | None, digits: int = 3) -> str:
    """Return `value` with `digits` decimals, or a dash if it is None or NaN."""
    return "-" if value is None or math.isnan(value) else f"{value:z.{digits}f}"


def format_with_interval(value: float | None, interval: Sequence[float] | None) -> str:
    """Return `value` and its `interval`, as in 0.912 [0.890, 0.931]."""
    return format_number(value) + (f" [{format_number(interval[0])}, {format_number(interval[1])}]" if interval else "")


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return `header` and `rows` in aligned columns. Control characters in a user's labels are escaped."""
    lines = [[cell if cell.isprintable() else repr(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths, strict=False)).rstrip() for line in lines)


def wrap_paragraph(text: str, indent: str = "") -> str:
    """Return `text` wrapped for a terminal, with `indent` before each line."""
    return textwrap.fill(text, _LINE_WIDTH, initial_indent=indent, subsequent_indent=indent)


def format_verdicts(verdicts: Mapping[str, Mapping[str, Any]]) -> str:
    """Return each verdict's name, claim and status above its evidence. Identical verdicts are printed once."""
    names_by_content: dict[tuple[str, str, str], list[str]] = {}
    for name, verdict in verdicts.items():
        names_by_content.setdefault((verdict["claim"], verdict["status"], verdict["evidence"]), []).append(name)
    lines = []
    for (claim, status, evidence), names in names_by_content.items():
        lines += [
            wrap_paragraph(f"{format_names(names, 3)}. {claim}: {status.upper()}."),
            wrap_paragraph(evidence, "    "),
        ]
    return "\n".join(lines)
