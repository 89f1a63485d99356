"""`gnssrx simulate`."""

from datetime import datetime
from pathlib import Path
from typing import Any

import click

from gnssrx.cli.options import check_standard_output, echo_json, force_option, json_option


def _parse_position(_context: click.Context, _option: click.Parameter, text: str | None) -> Any:
    if text is None:
        return None
    from gnssrx.synth.scene import Place

    try:
        latitude_deg, longitude_deg, *height_m = map(float, text.split(",", 2))
        return Place(latitude_deg, longitude_deg, *height_m)
    except ValueError:
        raise click.BadParameter(f"{text!r} is not latitude,longitude[,height], as in 46.95,7.45,540.") from None


def _parse_time(_context: click.Context, _option: click.Parameter, text: str | None) -> datetime | None:
    try:
        return None if text is None else datetime.fromisoformat(text)
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a time such as 2024-06-01T12:00:00.") from None


@click.command()
@click.argument("scene", default="clean")
@click.option("-o", "--output", help="The sample file, or - for standard output. [default: SCENE.sigmf-data]")
@click.option("--list", "list_presets", is_flag=True, help="Show the presets.")
@click.option("--systems", metavar="G,E,J,S", help="Systems to simulate, or all. [default: the scene's, or G]")
@click.option("--attack-systems", metavar="G,E,J,S", help="Systems to spoof. [default: the scene's, or all]")
@click.option("--severity", type=float, help="Multiplies every attacker's power; 0 is no attack. [default: 1]")
@click.option("--onset", "onset_s", type=float, metavar="S", help="Move the attack or impairment to start then.")
@click.option("--duration", "duration_s", type=float, metavar="S", help="[default: the scene's, or 60]")
@click.option("--rate", "rate_hz", type=float, metavar="HZ", help="Sample rate. [default: the scene's, or 4e6]")
@click.option(
    "--bandwidth", "bandwidth_hz", type=float, metavar="HZ", help="Two-sided width of the front end's filter."
)
@click.option("--format", help="Sample format: ci16_le, cf32_le, ri8, c1, ... [default: the scene's, or ci8]")
@click.option("--if", "if_hz", type=float, metavar="HZ", help="Intermediate frequency. [default: the scene's, or 0]")
@click.option("--conjugate/--no-conjugate", default=None, help="Invert the spectrum.")
@click.option(
    "--place", callback=_parse_position, metavar="LAT,LON[,M]", help="Antenna position, in degrees and metres."
)
@click.option("--time", callback=_parse_time, metavar="ISO", help="First sample: GPS time, or UTC if it ends in Z.")
@click.option(
    "--nav",
    multiple=True,
    metavar="FILE",
    help="RINEX navigation file; may be repeated. [default: nominal constellations]",
)
@click.option("--seed", type=int, help="Seeds the noise and everything else that is random. [default: 0]")
@click.option("--threads", type=int, help="Worker threads. [default: one per core, up to 8]")
@force_option
@json_option
def run_command(scene: str, output: str | None, list_presets: bool, as_json: bool, **settings: Any) -> None:
    """Generate a recording with known truth.

    SCENE is a preset or a TOML file. The truth goes into SigMF metadata beside the samples.
    """
    from tqdm import tqdm

    from gnssrx.synth.scene_file import load_presets
    from gnssrx.synth.simulate import simulate
    from gnssrx.synth.truth import describe_truth

    if list_presets:
        descriptions = {name: preset["description"] for name, preset in load_presets().items()}
        if as_json:
            return echo_json(descriptions)
        return click.echo("\n".join(f"{name:19}{description}" for name, description in descriptions.items()))
    check_standard_output(output, as_json)
    with tqdm(bar_format="{percentage:3.0f}%|{bar}| {remaining} left", disable=None, leave=False, delay=1) as bar:

        def show_progress(done_s: float, total_s: float) -> None:
            bar.total = total_s
            bar.update(min(done_s, total_s) - bar.n)

        result = simulate(scene, output or f"{Path(scene).stem}.sigmf-data", progress=show_progress, **settings)
    truth = describe_truth(result.scene)
    if as_json:
        return echo_json({"data": result.data_path, "meta": result.meta_path} | truth)
    summary = f"{result.scene.duration_s:g} s of {result.scene.format} at {result.scene.rate_hz / 1e6:g} Msps"
    lines = [f"{result.data_path or 'Standard output'}: {summary}, {len(truth['satellites'])} signals at the start."]
    return click.echo("\n".join(lines + [f"{label}." for label in result.scene.labels]), err=output == "-")
