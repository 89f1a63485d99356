"""`gnssrx caf`"""

from pathlib import Path
from typing import Any

import click

from gnssrx.cli.options import echo_json, force_option, json_option, sample_options
from gnssrx.cli.progress import open_progress_bar

_SUFFIXES = (".png", ".pdf", ".svg", ".npz")


@click.command("caf")
@click.argument("recording")
@click.option("--satellite", metavar="NAME", required=True, help="Such as G05 or E11.")
@click.option("-o", "--output", metavar="PATH", help="A .png, .pdf or .svg figure, or .npz arrays. [default: PNG]")
@sample_options
@click.option("--mitigate", is_flag=True, default=None, help="Mitigate interference first.")
@click.option("--coherent", "coherent_s", type=float, metavar="S", help="Coherent integration time. [default: 0.004]")
@click.option("--noncoherent", "noncoherent_count", type=int, metavar="N", help="Accumulations. [default: 40 ms]")
@click.option("--doppler", "doppler_hz", type=float, metavar="HZ", help="Centre of the Doppler axis. [default: 0]")
@click.option(
    "--doppler-half-width",
    "doppler_half_width_hz",
    type=float,
    metavar="HZ",
    help="[default: 10000; with --step, 1000]",
)
@click.option("--doppler-step", "doppler_step_hz", type=float, metavar="HZ", help="[default: 0.5 / --coherent]")
@click.option("--points-per-chip", type=float, metavar="N", help="Code phase resolution. [default: 4; for E1, 8]")
@click.option("--step", "step_s", type=float, metavar="S", help="Compute a sequence, with a frame every S seconds.")
@click.option("--duration", "duration_s", type=float, metavar="S", help="The length of the sequence. [default: all]")
@click.option(
    "--code-half-width", "code_half_width_chips", type=float, metavar="CHIPS", help="[default: all; with --step, 8]"
)
@force_option
@json_option
def run_command(recording: str, satellite: str, output: str | None, force: bool, as_json: bool, **options: Any) -> None:
    """Compute the cross-ambiguity function of one satellite, at --start or as a sequence.

    RECORDING is a file of samples, its sidecar, a named pipe, or - for standard input.
    """
    from gnssrx.core.caf import Caf
    from gnssrx.ingest.outputs import OutputTransaction
    from gnssrx.pipeline.caf import compute_caf, compute_caf_sequence, write_caf_arrays

    options = {name: value for name, value in options.items() if value is not None}
    stem = "samples" if recording == "-" else Path(recording).stem
    path = Path(output or f"{stem}.{satellite.upper()}.caf.png")
    if path.suffix.lower() not in _SUFFIXES:
        raise click.BadParameter(f"{path} must end in one of {', '.join(_SUFFIXES)}.", param_hint="--output")
    with OutputTransaction(force=force, inputs=[recording]) as outputs, open_progress_bar() as progress:
        write_path = outputs.claim_file(path)
        result: Caf | list[Caf]
        if "step_s" in options:
            result = compute_caf_sequence(recording, satellite, progress=progress, **options)
        else:
            half_width_chips = options.pop("code_half_width_chips", None)
            result = compute_caf(recording, satellite, **options)
            result = result if half_width_chips is None else result.crop(half_width_chips)
        if path.suffix.lower() == ".npz":
            write_caf_arrays(result, write_path)
        else:
            from gnssrx.report.caf_figures import plot_caf, plot_caf_sequence

            (plot_caf(result) if isinstance(result, Caf) else plot_caf_sequence(result)).savefig(write_path)
    frames = [result] if isinstance(result, Caf) else result
    if as_json:
        peaks = [{"time_s": caf.time_s} | caf.find_peak()._asdict() for caf in frames]
        echo_json({"satellite": frames[0].satellite, "output": path, "peaks": peaks})
    else:
        click.echo(repr(result) if isinstance(result, Caf) else f"{len(frames)} frames of {frames[0].satellite}")
    click.echo(f"Written to {path}", err=True)
