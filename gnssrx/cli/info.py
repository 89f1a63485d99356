"""`gnssrx info`"""

from dataclasses import asdict
from typing import Any

import click

from gnssrx.cli.options import description_options, echo_json, json_option
from gnssrx.cli.tables import format_tracked_table, get_acquired_fields, get_description_fields


@click.command("info")
@click.argument("file")
@description_options
@json_option
def run_command(file: str, as_json: bool, **options: Any) -> None:
    """Describe a recording or a tracks file, and the origin of its metadata."""
    from gnssrx.pipeline.info import TracksInfo, info

    result = info(file, **options)
    fields = asdict(result) | get_description_fields(result.description)
    del fields["description"]
    lines = [f"{name:12} {fact}" for name, fact in result.summarise().facts.items()]
    if isinstance(result, TracksInfo):
        fields |= {"kind": "tracks", "events": [event._asdict() for event in result.events]}
        lines += ["", format_tracked_table(result.satellites)]
    else:
        fields |= {"kind": "recording", "satellites": get_acquired_fields(result.satellites)}
    if as_json:
        echo_json(fields)
    else:
        click.echo("\n".join(lines))
