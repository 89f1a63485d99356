"""`gnssrx batch`."""

import runpy
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from gnssrx.cli.options import echo_json, force_option, json_option
from gnssrx.cli.results import figures_option, output_directory_option, scheduler_option, show_artifact, workers_option
from gnssrx.core.errors import GnssrxError


@click.command("batch")
@click.argument("manifest")
@output_directory_option
@click.option("--root", metavar="DIR", help="The data's directory. [default: as the manifest says, or its own]")
@click.option("--check", is_flag=True, help="List what matches and what is missing, and stop.")
@click.option("--detectors", metavar="FILE", help="A Python file that defines detectors, and optionally features.")
@click.option(
    "--probe",
    type=float,
    metavar="STRENGTH",
    help="Also track the reference's raw recordings with the attack scaled by this, such as 0.7, as a probe for gap.",
)
@click.option(
    "--probe-method",
    type=click.Choice(["auto", "noise", "mix"]),
    default="auto",
    show_default=True,
    help="Add noise, or mix with the clean recording. auto mixes if the files start as copies of it.",
)
@workers_option
@scheduler_option
@figures_option
@force_option
@json_option
def run_command(
    manifest: str, output: str | None, check: bool, detectors: str | None, figures: str, as_json: bool, **options: Any
) -> None:
    """Measure the optimism gap over the recordings and logs that a manifest labels.

    Run it again with the same -o to resume. A file that fails is excluded, and the exit status is then 1.
    """
    if check:
        _show_manifest_check(manifest, options["root"], as_json)
        return
    from gnssrx.analysis.batch import batch

    result = batch(manifest, output, **options, **(_load_definitions(detectors) if detectors else {}))
    show_artifact(result.artifact, output and str(result.output_directory), figures, as_json)
    if result.failures:
        raise GnssrxError(f"{len(result.failures)} recording(s) were excluded. Correct them and run again to resume.")


def _show_manifest_check(manifest: str, root: str | None, as_json: bool) -> None:
    from gnssrx.analysis.batch.check import check_manifest
    from gnssrx.cli.messages import rewrite_parameter_names
    from gnssrx.report.batch_text import format_manifest_check

    result = check_manifest(manifest, root=root)
    if as_json:
        echo_json(asdict(result))
    else:
        click.echo(rewrite_parameter_names(format_manifest_check(result), run_command))
    if result.faults:
        raise GnssrxError(f"{manifest} has {len(result.faults)} error(s).")


def _load_definitions(script: str) -> dict[str, Any]:
    if not Path(script).is_file():
        raise GnssrxError(f"{script}: there is no such file. Check the name.")
    names = runpy.run_path(script)
    if not isinstance(names.get("detectors"), dict):
        raise GnssrxError(f'{script} defines no dict called detectors, such as {{"mine": LogisticRegression()}}.')
    return {"detectors": names["detectors"], "features": names.get("features")}
