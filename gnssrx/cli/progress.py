"""A progress bar in seconds of signal, with the real-time factor."""

import contextlib
import logging
import sys
from collections.abc import Callable, Iterator

_WITH_TOTAL = "{percentage:3.0f}%|{bar}| {n:.1f}/{total:.1f} s, {factor:.1f}x real time, {remaining} left"
_WITHOUT_TOTAL = "{n:.1f} s, {factor:.1f}x real time"


@contextlib.contextmanager
def open_progress_bar() -> Iterator[Callable[[float, float | None], None] | None]:
    """Yield the progress callback, or None if standard error is not a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from tqdm import tqdm
    from tqdm.contrib.logging import logging_redirect_tqdm

    class Bar(tqdm):  # type: ignore[misc]
        @property
        def format_dict(self) -> dict[str, object]:
            fields = super().format_dict
            factor = fields["rate"] or fields["n"] / (fields["elapsed"] or 1)
            return {**fields, "factor": factor}

    with contextlib.ExitStack() as stack:
        bars: list[Bar] = []

        def update_bar(done_s: float, total_s: float | None) -> None:
            if not bars:
                layout = _WITH_TOTAL if total_s else _WITHOUT_TOTAL
                bars.append(stack.enter_context(Bar(total=total_s, bar_format=layout, leave=False)))
                stack.enter_context(logging_redirect_tqdm([logging.getLogger("gnssrx")]))
            bars[0].update(min(done_s, total_s or done_s) - bars[0].n)

        yield update_bar
