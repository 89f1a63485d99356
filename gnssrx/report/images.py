"""Figures as images embedded in a page."""

import base64
import io
from typing import NamedTuple

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

_PAGE_DPI = 96
_PIXEL_RATIO = 2  # image pixels per CSS pixel, for high-density screens


class EmbeddedImage(NamedTuple):
    uri: str
    width_px: int
    height_px: int


def render_png(figure: Figure) -> EmbeddedImage:
    """Render a PNG, since the size of an SVG would grow with the data."""
    dpi, canvas, file = figure.dpi, FigureCanvasAgg(figure), io.BytesIO()
    figure.set_dpi(_PAGE_DPI * _PIXEL_RATIO)
    canvas.draw()  # type: ignore[no-untyped-call]
    image = Image.frombuffer("RGBA", canvas.get_width_height(), canvas.buffer_rgba())  # type: ignore[no-untyped-call]
    image.convert("RGB").save(file, "png", compress_level=3)
    figure.set_dpi(dpi)
    uri = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode('ascii')}"
    return EmbeddedImage(uri, image.width // _PIXEL_RATIO, image.height // _PIXEL_RATIO)
