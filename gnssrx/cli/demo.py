"""`gnssrx demo`"""

import click

from gnssrx.cli.options import force_option
from gnssrx.cli.progress import open_progress_bar
from gnssrx.cli.tables import format_tracked_table


@click.command("demo")
@click.option("-o", "--output", default="gnssrx-demo", show_default=True, metavar="DIR", help="Output directory.")
@force_option
def run_command(output: str, force: bool) -> None:
    """Simulate a short scene, track it, and find the position."""
    from gnssrx.demonstration import demo

    with open_progress_bar() as progress:
        result = demo(output, force=force, progress=progress)
    click.echo(format_tracked_table(result.satellites))
    click.echo(f"\n{result.verdict}\nTracks:  {result.tracks}\nFigure:  {result.figure}\nReport:  {result.report}\n")
    click.echo(
        f"Position: latitude {result.latitude_deg:.6f}, longitude {result.longitude_deg:.6f}, "
        f"height {result.height_m:.1f} m, {result.error_m:.1f} m from the truth"
    )
