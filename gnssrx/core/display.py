"""Short text and HTML representations of results, for the REPL and for notebooks."""

import html
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

MAX_TABLE_ROW_COUNT = 24


class Summary(NamedTuple):
    """A title, labelled values and an optional table. Cells are shown with `str`, and floats with four digits."""

    title: str
    facts: Mapping[str, object]
    header: Sequence[str] = ()
    rows: Sequence[Sequence[object]] = ()


class Displayable(ABC):
    """Provides `repr` and notebook HTML from `summarise`. A dataclass that inherits it needs `repr=False`."""

    @abstractmethod
    def summarise(self) -> Summary:
        """Return what the text and HTML representations show."""

    def __repr__(self) -> str:
        summary = self.summarise()
        lines = [summary.title, *(f"  {name}: {_format_cell(value)}" for name, value in summary.facts.items())]
        table = _format_table(summary)
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines += ["  " + "  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in table]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        summary = self.summarise()
        facts = "".join(
            f"<br>{html.escape(name)}: {html.escape(_format_cell(value))}" for name, value in summary.facts.items()
        )
        rows = ""
        for index, row in enumerate(_format_table(summary)):
            tag = "td" if index else "th"
            rows += "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row) + "</tr>"
        return f"<p><b>{html.escape(summary.title)}</b>{facts}</p>" + (f"<table>{rows}</table>" if rows else "")


def _format_cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1e3 else f"{value:.0f}"
    return str(value)


def _format_table(summary: Summary) -> list[list[str]]:
    if not summary.rows:
        return []
    table = [list(map(_format_cell, row)) for row in (summary.header, *summary.rows[:MAX_TABLE_ROW_COUNT])]
    if (omitted_count := len(summary.rows) - MAX_TABLE_ROW_COUNT) > 0:
        table.append([f"{omitted_count} more", *[""] * (len(summary.header) - 1)])
    return table
