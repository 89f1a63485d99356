"""Compare tracks with the truth of a simulated scene."""

import numpy as np

from gnssrx.pipeline.stream import load_tracks
from gnssrx.synth.generate import byte_blocks


def generate_scene_bytes(scene):
    return b"".join(byte_blocks(scene))


def track_scene(scene, **options):
    return load_tracks(byte_blocks(scene), **scene.options | options)


def get_satellite_names(scene):
    return {satellite.name for satellite in scene.satellites}


def compute_lock_fraction(tracks, satellite, start_s, end_s):
    rows = tracks.satellites[satellite.name]
    row_count = np.sum(rows["locked"] & (rows["time_s"] >= start_s) & (rows["time_s"] < end_s))
    return row_count * satellite.signal.code_period_s / (end_s - start_s)


def compute_tracking_errors(tracks, scene, satellite, start_s, channel_name=None):
    """Return the code error in chips and the carrier error in cycles, row by row."""
    rows = tracks.satellites[channel_name or satellite.name]
    keep = rows["time_s"] >= start_s
    time_s = rows["time_s"][keep]
    carrier = rows["carrier_phase_cycles"][keep] - scene.carrier_phase_cycles(satellite, time_s)
    code = satellite.signal.wrap_chips(scene.code_phase_chips(satellite, time_s))
    return code, carrier - np.round(2 * carrier.mean()) / 2


def assert_tracks_scene(tracks, scene, start_s=0.5):
    assert set(tracks.satellites) == get_satellite_names(scene)
    for satellite in scene.satellites:
        code_chips, carrier_cycles = compute_tracking_errors(tracks, scene, satellite, start_s)
        assert compute_lock_fraction(tracks, satellite, start_s, scene.duration_s) > 0.99, satellite.name
        assert np.sqrt(np.mean(code_chips**2)) < 0.04, satellite.name
        assert carrier_cycles.std() < 0.03, satellite.name
