"""`demo`: from simulated samples to a position and a report, with nothing to download."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pymap3d

from gnssrx.analysis.overview import overview
from gnssrx.core.display import Displayable, Summary
from gnssrx.core.errors import GnssrxError
from gnssrx.core.recording import PathLike
from gnssrx.ingest.outputs import OutputTransaction
from gnssrx.pipeline.summary import SatelliteSummary
from gnssrx.pipeline.track import track
from gnssrx.report.page import write_report
from gnssrx.report.signal_figures import cn0
from gnssrx.synth.generate import byte_blocks
from gnssrx.synth.scene_file import load_scene

_DURATION_S = 30  # The navigation message has given the ephemerides by 22 s, and the ionosphere model by 28 s.
_RATE_HZ = 2.6e6
_FILE_NAMES = ("demo.tracks.h5", "demo.png", "demo.report.html")


@dataclass(frozen=True, repr=False)
class Demo(Displayable):
    """The position is the median of the fixes, and `error_m` is its distance from the simulated antenna."""

    satellites: list[SatelliteSummary]
    verdict: str
    latitude_deg: float
    longitude_deg: float
    height_m: float
    error_m: float
    tracks: Path
    figure: Path
    report: Path

    def summarise(self) -> Summary:
        names = ("verdict", "error_m", "tracks", "figure", "report")
        return Summary(f"Demo with {len(self.satellites)} satellites", {name: getattr(self, name) for name in names})


def demo(
    output: PathLike = "gnssrx-demo",
    *,
    force: bool = False,
    progress: Callable[[float, float | None], None] | None = None,
) -> Demo:
    """Simulate an open sky, track it, and write the tracks, a C/N0 figure and the report. No samples are stored.

    Args:
        output: The output directory.
        force: Whether existing files in it may be replaced.
        progress: Called with the seconds of signal processed and their total.
    """
    with OutputTransaction(force=force) as outputs:
        directory = outputs.claim_directory(output)
        tracks_path, figure_path, report_path = (directory / name for name in _FILE_NAMES)
        scene = load_scene("clean", duration_s=_DURATION_S, rate_hz=_RATE_HZ)
        assert scene.place
        logging.getLogger(__name__).info(
            "Simulating and tracking %g s of open sky. The first run also compiles the receiver.", _DURATION_S
        )
        report_progress = progress and (lambda done_s, _: progress(done_s, _DURATION_S))
        tracked = track(byte_blocks(scene), tracks_path, progress=report_progress, **scene.options)
        result = replace(overview(tracks_path, date=scene.start_time), source=tracks_path.name)
        if not (route := result.route):
            raise GnssrxError(f"The demo found no position: {result.no_fix_reason}")
        cn0(result).savefig(figure_path)
        verdict = write_report(result, report_path).verdict
    position = (route.latitude_deg, route.longitude_deg, route.height_m)
    error_m = float(np.linalg.norm(pymap3d.geodetic2ecef(*position) - scene.place.position_m(0)))
    return Demo(tracked.satellites, verdict, *position, error_m, *(Path(output, name) for name in _FILE_NAMES))
