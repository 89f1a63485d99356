"""`gnssrx ingest`: logs, tracks or recordings into one table of observables."""

import itertools
from typing import Any

import click

from gnssrx.cli.options import check_standard_output, echo_json, recording_options
from gnssrx.cli.table_options import table_options

_HEADING = f"  {'observable':24}{'values':>9}{'satellites':>11}{'seconds':>10}{'lowest':>13}{'mean':>13}{'highest':>13}"


@click.command("ingest")
@click.argument("files", nargs=-1, required=True)
@table_options
@click.option("--raw", is_flag=True, help="Add pseudorange, carrier phase, Doppler and their flags.")
@recording_options
def run_command(files: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Read receivers' logs into one table of observables.

    FILES are RINEX observations, UBX, NMEA, RTCM 3, SBF, Android GnssLogger files, GNSS-SDR tracking dumps, GRID
    outputs, tracks or recordings. They may be compressed, or be directories. The content gives the format.
    Without -o, only a summary is printed.
    """
    check_standard_output(options["output"], as_json)
    from gnssrx.pipeline.observables import ingest_sources, summarise_observables

    table = ingest_sources(files, **options)
    if options["output"] == "-":
        return
    summary = summarise_observables(table)
    if as_json:
        echo_json({"rows": len(table["value"]), "observables": summary})
        return
    for source, rows in itertools.groupby(summary, lambda row: row["source"]):
        click.echo(f"{source}\n{_HEADING}")
        for row in rows:
            counts = f"{row['values']:9}{row['satellites'] or '':11}{row['end_s'] - row['start_s']:10.6g}"
            click.echo(
                f"  {row['observable']:24}{counts}{row['lowest']:13.5g}{row['mean']:13.5g}{row['highest']:13.5g}"
            )
