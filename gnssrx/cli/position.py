"""`gnssrx position`: position, velocity, time and RAIM."""

from typing import Any

import click

from gnssrx.cli.options import check_standard_output, echo_json, recording_options
from gnssrx.cli.table_options import table_options
from gnssrx.core.constants import SPEED_OF_LIGHT_M_S


@click.command("position")
@click.argument("file")
@table_options
@click.option("--mask", "mask_deg", type=float, metavar="DEG", help="Elevation mask. [default: 10]")
@click.option("--false-alarm", type=float, metavar="P", help="RAIM false alarm probability per epoch. [default: 1e-5]")
@click.option("--rinex", metavar="NAME", help="Also write NAME.obs and NAME.nav, from tracks or a recording.")
@recording_options
def run_command(file: str, as_json: bool, **options: Any) -> None:
    """Compute position, velocity and clock, and test them with RAIM.

    FILE is a log with pseudoranges (RINEX, UBX, RTCM, SBF, GRID or Android), tracks or a recording. An input without a
    navigation message needs --nav. --systems also takes C and R for logs. --peaks 2 separates the authentic from the
    spoofed solution. Without -o, only a summary is printed.
    """
    check_standard_output(options["output"], as_json)
    from gnssrx.pipeline.position import position
    from gnssrx.pipeline.positioning.fix_table import summarise_fixes

    table = position(file, **{name: value for name, value in options.items() if value is not None})
    if options["output"] != "-":
        summary = summarise_fixes(table)
        echo_json(summary) if as_json else click.echo(format_summary(summary))


def format_summary(summary: dict[str, Any]) -> str:
    """Return `summary`, the result of `summarise_fixes`, as text."""
    if not summary.get("last_difference"):
        note = "\nNo second solution was found, so authenticity is unknown" if "solutions" in summary else ""
        return _format_solution(summary) + note
    sections = [f"{name.capitalize()}: {_format_solution(values)}" for name, values in summary["solutions"].items()]
    count = "Two solutions in {two_solution_epochs} of {epochs} epochs".format(**summary)
    difference = (
        "At {time_s:g} s, the second is {distance_m:.1f} m from the first, and its clock bias {clock_bias_m:+.1f} m"
    )
    return "\n\n".join([f"{count}\n{difference.format(**summary['last_difference'])}", *sections])


def _format_solution(summary: dict[str, Any]) -> str:
    is_verified = summary["verified_fixes"] > 0
    scatter = "Scatter of all fixes: 95 % within {spread_p95_m:.1f} m, maximum {spread_max_m:.1f} m"
    if 0 < summary["verified_fixes"] < summary["fixes"]:
        scatter += "; of the {verified_fixes} verified by RAIM, 95 % within {verified_spread_p95_m:.1f} m"
    raim = "RAIM alarms: {raim_alarms}" if summary["raim_tested_epochs"] else "RAIM: not available"
    if faults := ", ".join(f"{name} in {count}" for name, count in summary["faulty_satellites"].items()):
        raim += f", with the fault on {faults}"
    if summary["unverified_fixes"]:
        raim += "; {unverified_fixes} of {fixes} fixes are unverified, because they have no redundant satellite"
    lines = [
        "{fixes} fixes in {epochs} epochs, from {first_fix:.19} to {last_fix:.19} GPS time",
        "Latitude {latitude_deg:.7f}, longitude {longitude_deg:.7f}, height {height_m:.1f} m"
        + ("" if is_verified else " (not verified by RAIM)"),
        scatter,
        raim,
    ]
    if (excursion_m := summary["clock_excursion_m"]) is not None:
        excursion_ns = excursion_m / SPEED_OF_LIGHT_M_S * 1e9
        lines.append(f"Clock excursion from its initial drift: {excursion_m:+.1f} m ({excursion_ns:+.0f} ns)")
    return "\n".join(lines).format(**summary)
