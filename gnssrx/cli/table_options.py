"""Options that `ingest` and `position` share."""

from collections.abc import Callable
from typing import Any

import click

from gnssrx.cli.options import force_option, json_option

_OPTIONS = (
    click.option("-o", "--output", metavar="FILE", help="A .csv or .parquet file, or - for CSV on standard output."),
    force_option,
    json_option,
    click.option("--nav", multiple=True, metavar="FILE", help="A RINEX navigation file. May be given several times."),
    click.option("--date", metavar="YYYY-MM-DD", help="Approximate date, for the week rollover. [default: detected]"),
    click.option(
        "--step", "step_s", default=1.0, show_default=True, metavar="S", help="Epoch interval for tracks and dumps."
    ),
)


def table_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command
