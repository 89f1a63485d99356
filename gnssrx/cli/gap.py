"""`gnssrx gap`."""

import logging

import click

from gnssrx.cli.options import echo_json, json_option
from gnssrx.cli.results import rewrite_notes


def _parse_probes(_context: click.Context, _option: click.Parameter, texts: tuple[str, ...]) -> dict[str, float]:
    try:
        return {condition: float(strength) for condition, strength in (text.rsplit("=", 1) for text in texts)}
    except ValueError:
        raise click.BadParameter(f"expected CONDITION=STRENGTH, such as mild=0.8, not {' '.join(texts)!r}.") from None


@click.command("gap")
@click.argument("scores", nargs=-1, required=True)
@click.option(
    "--reference",
    metavar="CONDITION",
    help="The condition to forecast from. [default: as the table declares, else 'reference', else the first]",
)
@click.option(
    "--probe",
    multiple=True,
    callback=_parse_probes,
    metavar="CONDITION=STRENGTH",
    help="A mildly weakened condition, such as mild=0.8. The forecast uses it, and the realised gap excludes it.",
)
@click.option(
    "--forecaster",
    type=click.Choice(["trees", "ridge"]),
    default="trees",
    show_default=True,
    help="Boosted trees trained on many random detectors, or the paper's ridge.",
)
@json_option
def run_command(
    scores: tuple[str, ...], reference: str | None, probe: dict[str, float], forecaster: str, as_json: bool
) -> None:
    """Forecast how much AUC your detectors will lose when impairments weaken.

    SCORES are CSV tables with one row per case: detector, class ("nominal" marks the negatives), condition and score,
    higher for an impairment. With session or time_s as well, intervals resample sessions or blocks of time.
    """
    from gnssrx.analysis.gap import forecast_gap
    from gnssrx.report.gap_text import format_forecast

    result = forecast_gap(scores, reference=reference, probe=probe, forecaster=forecaster)
    if as_json:
        for note in result.notes:
            logging.getLogger(__name__).warning(note)
        echo_json(result.to_dict())
    else:
        click.echo(format_forecast(rewrite_notes(result.to_dict())))
