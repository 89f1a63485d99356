"""`gnssrx study`."""

from typing import Any

import click

from gnssrx.cli.options import force_option, json_option
from gnssrx.cli.results import (
    figures_option,
    output_directory_option,
    parse_number_list,
    scheduler_option,
    seeds_option,
    show_artifact,
    workers_option,
)


@click.command("study")
@output_directory_option
@seeds_option
@click.option("--cases", type=int, help="Cases in each class of each corpus. [default: 400]")
@click.option(
    "--severities", callback=parse_number_list, metavar="LIST", help="Shifted conditions. [default: 0.8,0.6,0.4,0.2]"
)
@click.option("--train-share", type=float, help="Fraction of the reference corpus to train on. [default: 0.7]")
@click.option("--permutations", type=int, help="Size of each permutation null. [default: 2000]")
@click.option("--draws", type=int, help="Size of each bootstrap. [default: 2000]")
@click.option("--signal-level", is_flag=True, help="Simulate samples and track them. Takes some minutes.")
@click.option("--scenes", type=int, help="With --signal-level: test scenes for each class and seed. [default: 6]")
@workers_option
@scheduler_option
@figures_option
@force_option
@json_option
def run_command(output: str | None, figures: str, as_json: bool, **options: Any) -> None:
    """Reproduce the optimism-gap study: how much AUC detectors lose when impairments weaken."""
    from gnssrx.analysis.study import study

    result = study(output, **{name: value for name, value in options.items() if value is not None})
    show_artifact(result.artifact, output, figures, as_json)
