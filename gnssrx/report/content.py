"""The components of a page."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from gnssrx.report.images import EmbeddedImage


class FigureBlock(NamedTuple):
    """A figure on the page. `narrow` is the same figure rendered for a phone, and `layout` is its CSS class."""

    name: str
    caption: str
    wide: EmbeddedImage
    narrow: EmbeddedImage | None = None
    layout: str = "plain"


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


class Page(NamedTuple):
    template: str
    verdict: str
    content: dict[str, Any]
    figures: dict[str, Figure]
