"""Options and output that several commands share."""

import json
import math
import re
from collections.abc import Callable
from typing import Any

import click

_MAX_TAP_STEPS = 10_000


def _parse_taps(_context: click.Context, _option: click.Parameter, text: str | None) -> list[float] | None:
    if text is None:
        return None
    try:
        if ":" not in text:
            return [float(part) for part in text.split(",")]
        low, high, step = map(float, text.split(":"))
        steps = math.floor((high - low) / step + 1e-6)
    except ValueError, ArithmeticError:
        raise click.BadParameter(f"{text!r} is neither a,b,c nor low:high:step, in chips.") from None
    if not 0 <= steps <= _MAX_TAP_STEPS:
        raise click.BadParameter(f"{text!r} gives {max(steps + 1, 0)} taps. Check the order low:high:step.")
    return [round(low + n * step, 9) for n in range(steps + 1)]


def _parse_prns(_context: click.Context, _option: click.Parameter, texts: tuple[str, ...]) -> list[int | str] | None:
    prns: list[int | str] = []
    for part in " ".join(texts).upper().replace(",", " ").split():
        if not (match := re.fullmatch(r"([A-Z]?)(\d{1,3})(?:-\1?(\d{1,3}))?", part)):
            raise click.BadParameter(f"{part!r} is not a PRN or a satellite name. Use 5,12,20-24 or G05,E11-15,S23.")
        system = match[1]
        first, last = sorted((int(match[2]), int(match[3] or match[2])))
        prns += (f"{system}{number:02}" if system else number for number in range(first, last + 1))
    return prns or None


def _stack_options(*options: Callable[[Any], Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


force_option = click.option("--force", is_flag=True, help="Replace an existing output, once the run has succeeded.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")

# These three give keywords of gnssrx.core.recording.RecordingOptions.
sample_options = _stack_options(
    click.option("--format", help="Sample type: ci16_le, ci8, cu8, cf32_le, ri8, c1, r2, ... [default: detected]"),
    click.option("--rate", "rate_hz", type=float, metavar="HZ", help="Sample rate. [default: detected]"),
    click.option(
        "--if", "if_hz", type=float, metavar="HZ", help="IF of L1, without spectral inversion. [default: detected]"
    ),
    click.option("--conjugate/--no-conjugate", default=None, help="Spectral inversion. [default: detected]"),
    click.option("--dataset", metavar="NAME", help="A preset: texbat, oakbat, fgi or tuni2025."),
    click.option("--channel", type=int, metavar="N", help="The channel of a multi-channel recording, from 1."),
    click.option("--channels", "channel_count", type=int, metavar="N", help="Interleaved channels. [default: found]"),
    click.option("--start", "start_s", type=float, metavar="S", help="Skip this many seconds."),
)
description_options = _stack_options(
    sample_options,
    click.option(
        "--systems",
        metavar="LIST",
        help="G (GPS), E (Galileo), J (QZSS), S (SBAS), as in G,E, or all. Logs also take C and R. "
        "[default: all in detect and report; otherwise G, or E without GPS]",
    ),
    click.option(
        "--prn", "prns", multiple=True, callback=_parse_prns, metavar="LIST", help="Only these: 5,20-24 or G05,E11."
    ),
    click.option("--mitigate", is_flag=True, default=None, help="Mitigate interference before acquisition."),
)
recording_options = _stack_options(
    description_options,
    click.option("--duration", "duration_s", type=float, metavar="S", help="Stop after this many seconds."),
    click.option("--peaks", type=int, metavar="N", help="Correlation peaks to track per satellite: 1 or 2."),
    click.option(
        "--taps", "taps_chips", callback=_parse_taps, metavar="CHIPS", help="a,b,c or low:high:step; + is late."
    ),
    click.option("--threads", type=int, help="Threads to use. Results do not depend on it. [default: all cores]"),
    click.option("--pll-bandwidth", "pll_bandwidth_hz", type=float, metavar="HZ", help="Carrier loop. [default: 18]"),
    click.option("--fll-bandwidth", "fll_bandwidth_hz", type=float, metavar="HZ", help="Pull-in loop. [default: 4]"),
    click.option("--dll-bandwidth", "dll_bandwidth_hz", type=float, metavar="HZ", help="Code loop. [default: 1]"),
    click.option("--spacing", "spacing_chips", type=float, metavar="CHIPS", help="Early to late. [default: 1]"),
)


def check_standard_output(output: str | None, as_json: bool) -> None:
    if output == "-" and as_json:
        raise click.UsageError("--json and -o - would both write to standard output. Omit one.")


def echo_json(document: Any) -> None:
    """Print strict JSON: a value that is not finite becomes null, and NumPy values become plain ones."""
    loose = json.dumps(document, default=lambda value: value.tolist() if hasattr(value, "tolist") else str(value))
    click.echo(json.dumps(json.loads(loose, parse_constant=lambda _: None), indent=2))
