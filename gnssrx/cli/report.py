"""`gnssrx report`"""

from dataclasses import asdict
from typing import Any

import click

from gnssrx.cli.options import check_standard_output, echo_json, force_option, json_option, recording_options
from gnssrx.cli.progress import open_progress_bar


@click.command("report")
@click.argument("source")
@click.option("-o", "--output", metavar="HTML", help="The page; - is standard output. [default: NAME.report.html]")
@click.option(
    "--figures",
    type=click.Choice(["png", "pdf"], case_sensitive=False),
    help="Also save each figure, in a directory named after the page.",
)
@click.option("--baseline", metavar="FILE", help="A clean file of the same receiver, to compare with.")
@click.option("--nav", multiple=True, metavar="FILE", help="RINEX navigation file, for a position. May be repeated.")
@click.option("--date", metavar="YYYY-MM-DD", help="Approximate date, for the week rollover. [default: detected]")
@click.option("--false-alarms", "false_alarms_per_hour", default=0.01, show_default=True, metavar="N", help="Per hour.")
@recording_options
@force_option
@json_option
def run_command(source: str, output: str | None, as_json: bool, **options: Any) -> None:
    """Write the verdict and its evidence as one HTML page.

    SOURCE is a recording, a tracks file, a receiver's log, or the directory of a study, an audit or a batch.
    """
    check_standard_output(output, as_json)
    from gnssrx.report.page import write_report

    with open_progress_bar() as progress:
        report = write_report(source, output, progress=progress, **options)
    if as_json:
        echo_json(asdict(report))
    else:
        click.echo(report.verdict, err=output == "-")
    if report.output:
        click.echo(f"Wrote {report.output}.", err=True)
    if report.figures:
        click.echo(f"Wrote {len(report.figures)} figures to {report.figures[0].parent}.", err=True)
