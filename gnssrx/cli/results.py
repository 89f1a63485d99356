"""Options and output of the commands that write an artifact to a directory."""

import importlib
import logging
import re
from typing import Any

import click

from gnssrx.cli.messages import rewrite_parameter_names
from gnssrx.cli.options import echo_json

_MAX_SEED_RANGE = 10_000


def parse_number_list(_context: click.Context, _option: click.Parameter, text: str | None) -> list[float] | None:
    """Parse the option value `text`, of the form a,b,c."""
    try:
        return None if text is None else [float(part) for part in text.replace(",", " ").split()]
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a list of numbers such as 0.8,0.5,0.2.") from None


def _parse_seeds(_context: click.Context, _option: click.Parameter, text: str | None) -> int | list[int] | None:
    if text is None:
        return None
    if re.fullmatch(r"\d{1,10}", text):
        return int(text)
    seeds: list[int] = []
    for part in text.replace(",", " ").split():
        match = re.fullmatch(r"(\d{1,10})(?:-(\d{1,10}))?", part)
        if not match or not 0 <= int(match[2] or match[1]) - int(match[1]) < _MAX_SEED_RANGE:
            raise click.BadParameter(f"{part!r} is neither a seed nor a short range. Write them like 1,2,10-12.")
        seeds += range(int(match[1]), int(match[2] or match[1]) + 1)
    return seeds


output_directory_option = click.option(
    "-o", "--output", metavar="DIR", help="Directory for the JSON artifact and the figures."
)
seeds_option = click.option(
    "--seeds", callback=_parse_seeds, metavar="N", help="A count, or a list such as 11-15. [default: 5]"
)
workers_option = click.option("--workers", type=int, help="Local processes. [default: one per core]")
scheduler_option = click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster instead.")
figures_option = click.option(
    "--figures",
    type=click.Choice(["png", "pdf", "none"]),
    default="png",
    show_default=True,
    help="File format of the figures.",
)


def rewrite_notes(document: dict[str, Any]) -> dict[str, Any]:
    """Return `document` with the parameter names in its `notes` replaced by the running command's options."""
    command = click.get_current_context().command
    return document | {"notes": [rewrite_parameter_names(note, command) for note in document["notes"]]}


def show_artifact(artifact: dict[str, Any], output: str | None, figure_format: str, as_json: bool) -> None:
    """Print the `artifact` of a study, an audit or a batch, and save its figures in the directory `output`."""
    from gnssrx.ingest.artifact import get_artifact_kind
    from gnssrx.ingest.outputs import OutputTransaction

    kind = get_artifact_kind(artifact)
    if as_json:
        echo_json(artifact)
    else:
        click.echo(importlib.import_module(f"gnssrx.report.{kind}_text").format_artifact(rewrite_notes(artifact)))
    if output is None:
        return
    figures = {}
    if figure_format != "none":
        from gnssrx.report.style import save_figures

        figures = importlib.import_module(f"gnssrx.report.{kind}_figures").figures(artifact)
        with OutputTransaction(force=True) as outputs:
            save_figures(figures, outputs.claim_directory(output), figure_format)
    logging.getLogger(__name__).info(f"Wrote {kind}.json and {len(figures)} figures to {output}.")
