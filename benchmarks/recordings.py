"""Simulated recordings for timing `track`, and a check that a timed run did its work."""

from pathlib import Path

from timing import GNSSRX

from gnssrx.ingest.tracks import read_tracks
from gnssrx.synth.generate import byte_blocks
from gnssrx.synth.scene import Scene

SAMPLES_NAME = "scene.bin"
TRACKS_NAME = "scene.h5"


def write_samples(scene: Scene, directory: Path) -> None:
    (directory / TRACKS_NAME).unlink(missing_ok=True)  # it belongs to an earlier scene
    with (directory / SAMPLES_NAME).open("wb") as file:
        file.writelines(byte_blocks(scene))


def build_track_command(scene: Scene, source: str = SAMPLES_NAME, output: str = TRACKS_NAME) -> list[str]:
    options = [f"--format={scene.format}", f"--rate={scene.rate_hz}", f"--if={scene.if_hz}"]
    return [GNSSRX, "track", source, "-o", output, "--force", *options]


def compute_lock_fraction(scene: Scene, directory: Path) -> float:
    """Return the fraction of the scene's code periods that are locked in the tracks file."""
    channels = read_tracks(directory / TRACKS_NAME, columns=["locked"]).satellites
    names = [satellite.name for satellite in scene.satellites]
    return sum(int(channels[name]["locked"].sum()) for name in names if name in channels) / count_code_periods(scene)


def count_code_periods(scene: Scene) -> float:
    return max(sum(scene.duration_s / satellite.signal.code_period_s for satellite in scene.satellites), 1)
