"""`gnssrx acquire`"""

from typing import Any

import click

from gnssrx.cli.options import description_options, echo_json, json_option
from gnssrx.cli.tables import format_acquired_table, get_acquired_fields, get_description_fields


@click.command("acquire")
@click.argument("recording")
@description_options
@json_option
def run_command(recording: str, as_json: bool, **options: Any) -> None:
    """List the satellites at the start of a recording."""
    from gnssrx.pipeline.acquire import acquire

    result = acquire(recording, **options)
    description = result.description
    if description.decided_by != "flags":
        click.echo(f"{recording}: {description.flags}, from {description.decided_by}.", err=True)
    if as_json:
        fields = {"description": get_description_fields(description), "diagnosis": result.diagnosis}
        echo_json({"satellites": get_acquired_fields(result.satellites)} | fields)
    elif result.satellites:
        click.echo(format_acquired_table(result.satellites))
    if result.diagnosis:
        raise SystemExit(1)
