"""`gnssrx audit`."""

from typing import Any

import click

from gnssrx.cli.options import force_option, json_option
from gnssrx.cli.results import figures_option, output_directory_option, seeds_option, show_artifact


@click.command("audit")
@click.argument("source", metavar="[SCORES]", required=False)
@output_directory_option
@click.option("--nuisance", "nuisances", multiple=True, metavar="LIST", help="Columns to check. [default: all others]")
@click.option("--reference", metavar="CONDITION", help="Of a score table: freeze thresholds on this. [default: as gap]")
@click.option("--false-alarm", type=float, metavar="RATE", help="Target of the frozen threshold. [default: 0.05]")
@click.option("--unit", metavar="NAME", help="What one row is, such as second or window. [default: case]")
@seeds_option
@figures_option
@force_option
@json_option
def run_command(nuisances: tuple[str, ...], figures: str, as_json: bool, **options: Any) -> None:
    """Audit a detector for shortcuts and for the drift of a frozen threshold.

    SCORES is a CSV table with one row per case: score, label (0 or 1), session, and any nuisance columns, such as SNR
    or site. A batch's scores.csv is read as it is. Without SCORES, the audit runs on its own synthetic fixture.
    """
    if options["source"] is not None and options["seeds"] is not None:
        raise click.UsageError("--seeds is for the synthetic audit. A table's replicates go in a column called seed.")
    from gnssrx.analysis.audit import audit

    names = ",".join(nuisances).split(",") if nuisances else None
    result = audit(nuisances=names, **{name: value for name, value in options.items() if value is not None})
    show_artifact(result.artifact, options["output"], figures, as_json)
