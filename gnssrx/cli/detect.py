"""`gnssrx detect`"""

import contextlib
import json
import shutil
import sys
from typing import TYPE_CHECKING, Any

import click

from gnssrx.cli.options import echo_json, force_option, json_option, recording_options
from gnssrx.cli.progress import open_progress_bar

if TYPE_CHECKING:
    from gnssrx.analysis.detect.monitoring import Record

_EXIT_CODES = {"clean": 0, "attacked": 3, "degraded": 4, "unknown": 5}
_TERMINAL_STATUS_INTERVAL_S = 1.0
_CLEAR_LINE = "\r\x1b[K"


@click.command("detect")
@click.argument("source")
@click.option("--baseline", metavar="FILE", help="A clean file of the same receiver, to compare with.")
@click.option("--nav", multiple=True, metavar="FILE", help="RINEX navigation file, for PVT tests. May be repeated.")
@click.option(
    "--false-alarms", "false_alarms_per_hour", default=0.01, show_default=True, metavar="N", help="Allowed per hour."
)
@click.option("--follow", is_flag=True, help="Wait for more data at the end of the file, as tail -F does.")
@click.option("--jsonl", is_flag=True, help="Print alarm, clear, status and summary records, one per line, at once.")
@click.option("--timeout", "timeout_s", type=float, metavar="S", help="Report a silent live input. [default: 10]")
@click.option(
    "--status-interval", "status_interval_s", default=10.0, show_default=True, metavar="S", help="For --jsonl."
)
@click.option("--exit-code", is_flag=True, help="Exit with 0 if clean, 3 if attacked, 4 if degraded, 5 if unknown.")
@click.option("--scores", metavar="CSV", help="Write every test's scores, as `gnssrx gap` reads them.")
@click.option("--label", "labels", multiple=True, metavar="START:END=CLASS", help="Truth for --scores, in seconds.")
@click.option("--condition", metavar="NAME", help="The condition in --scores. [default: the source's name]")
@recording_options
@force_option
@json_option
def run_command(
    source: str,
    *,
    baseline: str | None,
    nav: tuple[str, ...],
    false_alarms_per_hour: float,
    follow: bool,
    jsonl: bool,
    timeout_s: float | None,
    status_interval_s: float,
    exit_code: bool,
    scores: str | None,
    labels: tuple[str, ...],
    condition: str | None,
    force: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Detect jamming, spoofing and signal degradation, with onset and evidence.

    SOURCE is a recording, a tracks file, a receiver's log, an observables table, a serial device, or - for standard
    input. Alarms go to standard error as they are raised. On a live input, Ctrl-C or SIGTERM prints the result so far.
    """
    if as_json + jsonl + (scores == "-") > 1:
        raise click.UsageError("Only one of --json, --jsonl and --scores - can write to standard output.")
    from gnssrx.analysis.detect.monitoring import Monitor, convert_to_record
    from gnssrx.analysis.detect.run import open_score_output
    from gnssrx.analysis.detect.sources import is_live_source

    recording: Any = options
    is_live = is_live_source(source, follow)
    shows_status = is_live and not jsonl and sys.stderr.isatty()
    interval_s = status_interval_s if jsonl else _TERMINAL_STATUS_INTERVAL_S if shows_status else None
    with open_score_output(source, [baseline, nav], scores, labels, condition, force, recording) as write_scores:
        with (
            contextlib.nullcontext() if is_live else open_progress_bar() as progress,
            contextlib.suppress(*[KeyboardInterrupt] * (is_live or jsonl)),
        ):
            run = Monitor(
                source, baseline=baseline, nav=nav, false_alarms_per_hour=false_alarms_per_hour, follow=follow,
                timeout_s=timeout_s, keeps_all_scores=scores is not None, progress=progress, options=recording,
            )  # fmt: skip
            for item in run.run(interval_s):
                (_print_json_line if jsonl else _print_to_terminal)(convert_to_record(item, is_live), is_live)
        detection = run.finish()
        write_scores(detection)
    if shows_status:
        click.echo(_CLEAR_LINE, nl=False, err=True)
    if jsonl:
        _print_json_line(convert_to_record(detection, is_live), is_live)
    elif as_json:
        echo_json(detection.to_dict())
    else:
        click.echo(detection.format_report(), err=scores == "-")
    if exit_code:
        sys.exit(_EXIT_CODES[detection.status])


def _print_json_line(record: Record, _is_live: bool) -> None:
    click.echo(json.dumps(record))


def _print_to_terminal(record: Record, is_live: bool) -> None:
    """Alarms scroll, and the status line stays below them. For a file, only attacks are announced."""
    prefix = _CLEAR_LINE if sys.stderr.isatty() else ""
    if record["type"] == "status":
        click.echo(prefix + _format_status(record)[: shutil.get_terminal_size().columns - 1], nl=False, err=True)
        return
    moment = f"{record['time_s']:g} s" + (f" ({record['utc_time']})" if record["utc_time"] else "")
    if record["type"] == "alarm" and (is_live or record["kind"] in ("jamming", "spoofing")):
        since = f"{record['kind']} since {record['start_s']:g} s"
        click.echo(f"{prefix}ALARM at {moment}: {since}. {record['evidence'][0]}", err=True)
    elif record["type"] == "clear" and is_live:
        click.echo(f"{prefix}CLEAR at {moment}: {record['kind']} ended at {record['end_s']:g} s.", err=True)


def _format_status(record: Record) -> str:
    """Return, for example, "12:01:05 CLEAN | G 9 @ 44 E 7 @ 42 dB-Hz | agc_db 31"."""
    systems = " ".join(
        f"{system} {sky['satellite_count']} @ {sky['cn0_dbhz'] or 0:.0f}" for system, sky in record["systems"].items()
    )
    verdict = " ".join([record["utc_time"][11:19], record["status"].upper(), *record["active"]])
    power = " ".join(f"{name} {value:g}" for name, value in list(record["power"].items())[:1])
    silence = f"silent {record['silence_s']:.0f} s" if record["silence_s"] >= 3 else ""
    return " | ".join(filter(None, [verdict, f"{systems} dB-Hz" if systems else "no satellites", power, silence]))
