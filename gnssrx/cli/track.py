"""`gnssrx track`"""

import importlib
import sys
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from gnssrx.cli.options import check_standard_output, echo_json, force_option, json_option, recording_options
from gnssrx.cli.progress import open_progress_bar
from gnssrx.cli.tables import format_tracked_table, get_description_fields


def _import_numba() -> None:
    """Import Numba without SciPy and PyYAML, which it loads only to check a version and to read its config file."""
    hidden_names = [name for name in ("scipy", "yaml") if name not in sys.modules]
    if not Path(".numba_config.yaml").exists():
        sys.modules.update(dict.fromkeys(hidden_names))  # type: ignore[arg-type]
        try:
            importlib.import_module("numba")
        finally:
            for name in hidden_names:
                del sys.modules[name]


@click.command("track")
@click.argument("recording")
@click.option("-o", "--output", metavar="PATH", help="Where to write; - is standard output. [default: NAME.tracks.h5]")
@click.option(
    "--rows",
    type=click.Choice(["hdf5", "jsonl", "csv", "gnss-sdr"], case_sensitive=False),
    help="Output format; gnss-sdr is a directory of tracking dumps. [default: by the suffix]",
)
@recording_options
@force_option
@json_option
def run_command(
    recording: str, output: str | None, rows: str | None, force: bool, as_json: bool, **options: Any
) -> None:
    """Track every satellite, and write its correlator taps.

    RECORDING is a file of samples, its sidecar, a named pipe, or - for standard input.
    """
    check_standard_output(output, as_json)
    started_s = time.perf_counter()
    _import_numba()
    from gnssrx.pipeline.track import track

    with open_progress_bar() as progress:
        result = track(recording, output, rows=rows, force=force, progress=progress, **options)
    elapsed_s = time.perf_counter() - started_s
    if as_json:
        echo_json(asdict(result) | {"description": get_description_fields(result.description)})
    elif result.satellites:
        click.echo(format_tracked_table(result.satellites), err=output == "-")
    if result.interference:
        click.echo(f"Interference: {result.interference}.", err=True)
    destination = f", written to {result.output}" if result.output else ""
    speed = f"{result.duration_s / elapsed_s:.1f}x real time"
    click.echo(f"{result.duration_s:.2f} s of signal in {elapsed_s:.2f} s ({speed}){destination}", err=True)
    if result.diagnosis:
        raise SystemExit(1)
