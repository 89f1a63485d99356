"""`gnssrx filter`"""

from typing import Any

import click

from gnssrx.cli.options import check_standard_output, echo_json, force_option, json_option, sample_options
from gnssrx.cli.progress import open_progress_bar


@click.command("filter")
@click.argument("recording")
@click.option("-o", "--output", metavar="PATH", required=True, help="The SigMF data file; - is standard output.")
@click.option("--output-format", metavar="TYPE", help="Such as ci16_le or ci8. [default: cf32_le or rf32_le]")
@sample_options
@click.option("--duration", "duration_s", type=float, metavar="S", help="Stop after this many seconds.")
@click.option("--threads", type=int, help="Threads to use. Results do not depend on it. [default: all cores]")
@force_option
@json_option
def run_command(recording: str, output: str, as_json: bool, **options: Any) -> None:
    """Remove CW, narrowband, pulsed and chirp jammers, and write the samples.

    RECORDING is a file of samples, its sidecar, a named pipe, or - for standard input.
    """
    check_standard_output(output, as_json)
    from gnssrx.core.interference import describe_jammer, find_mitigated_rows
    from gnssrx.pipeline.filter import filter_recording

    with open_progress_bar() as progress:
        result = filter_recording(recording, output, progress=progress, **options)
    if as_json:
        fields = {name: getattr(result, name) for name in ("data_path", "meta_path", "duration_s")}
        fraction = find_mitigated_rows(result.interference).mean()
        echo_json(fields | {"jammer": describe_jammer(result.interference), "mitigated_fraction": fraction})
    else:
        click.echo(repr(result), err=output == "-")
