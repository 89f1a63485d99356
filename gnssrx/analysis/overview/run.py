"""`overview`: run `detect` on a source, and keep a reduced copy of what it reads."""

import math
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Unpack

import numpy as np
from numpy.typing import NDArray

from gnssrx.analysis.detect.result import ATTACK_KINDS, Detection
from gnssrx.analysis.detect.run import DEFAULT_FALSE_ALARMS_PER_HOUR, detect
from gnssrx.analysis.overview.attack_caf import compute_attack_cafs
from gnssrx.analysis.overview.from_logs import LogReducer
from gnssrx.analysis.overview.from_tracks import STEP_S, OverviewAccumulator
from gnssrx.analysis.overview.grid import Grid, build_grid_from_series, compute_median_step_s
from gnssrx.analysis.overview.result import Overview, SatelliteRow, SkyPositions
from gnssrx.analysis.overview.trajectory import build_trajectory
from gnssrx.core.errors import GnssrxError
from gnssrx.core.recording import PathLike, RecordingOptions, Source
from gnssrx.core.tracks import Tracks
from gnssrx.ingest.logs.record import Log, concatenate_logs
from gnssrx.navigation.gps_time import SECOND_NS, UNKNOWN_NS, Floats, convert_gps_s_to_datetime
from gnssrx.pipeline.positioning.measurement_generator import Date, MeasurementGenerator
from gnssrx.pipeline.positioning.measurement_set import EphemerisStore, extract_measurements

_SATELLITE_OBSERVABLES = ("cn0_dbhz", "sqm_ratio", "sqm_imbalance")
_FRONT_END_OBSERVABLES = ("power_db", "agc_db", "agc_count", "jam_indicator")
_FIX_STEP_S = 1.0


def overview(
    source: Source | Tracks,
    *,
    baseline: Source | Tracks | None = None,
    nav: PathLike | Sequence[PathLike] | None = None,
    date: Date | None = None,
    false_alarms_per_hour: float = DEFAULT_FALSE_ALARMS_PER_HOUR,
    progress: Callable[[float, float | None], None] | None = None,
    **options: Unpack[RecordingOptions],
) -> Overview:
    """Return the verdict of `detect` with the series behind it, from one pass over the source.

    Args:
        source: A recording, a stream, tracks, a tracks file or a receiver's log. `systems` defaults to "all".
        baseline: A clean input from the same receiver, as in `detect`.
        nav: RINEX navigation files, for the fixes of an input without navigation messages.
        date: A date within years of the recording, which resolves the week rollover.
        false_alarms_per_hour: Scales the thresholds, as in `detect`.
        progress: Called with the seconds of signal processed and their total, or None if that is unknown.
    """
    store, systems = EphemerisStore(nav), options.get("systems") or "all"
    accumulator = OverviewAccumulator()
    generator = MeasurementGenerator(_FIX_STEP_S, store, date, "all", options.get("peaks") or 1)
    chunks: list[Log] = []

    def add_part(part: Tracks | Log) -> None:
        nonlocal generator
        if isinstance(part, Log):
            chunks.append(part)
            return
        if math.isinf(accumulator.start_s) and not options.get("peaks"):  # Stored tracks may have second peaks.
            generator = MeasurementGenerator(_FIX_STEP_S, store, date, "all", part.settings.get("peaks", 1))
        accumulator.add_block(part)
        generator.process_block(part)

    detection = detect(
        source,
        baseline=baseline,
        nav=store,
        false_alarms_per_hour=false_alarms_per_hour,
        on_read=add_part,
        progress=progress,
        **options,
    )
    if not chunks and math.isinf(accumulator.start_s):
        raise GnssrxError(f"{detection.source} has no epoch in the span of `start_s` and `duration_s`.")
    if chunks:
        log, samples = concatenate_logs(chunks), None
        start_s, end_s = _get_log_span_s(log, options)
    else:
        log, samples = accumulator.build_log(), accumulator.build_sample_overview()
        start_s, end_s = accumulator.start_s, accumulator.end_s
        samples.cafs.update(compute_attack_cafs(source, options, detection, samples, accumulator.doppler_hz, start_s))
    reducer = LogReducer(log, start_s, end_s, STEP_S if samples else None, options)
    grids = {name: reducer.bin_satellite_observable(name) for name in _SATELLITE_OBSERVABLES}
    grids |= {name: reducer.bin_front_end_observable(name) for name in _FRONT_END_OBSERVABLES}
    if samples:
        grids["power_db"] = accumulator.compute_power_grid_db()
    observables = {name: grid for name, grid in grids.items() if grid}

    time_s, gps_ns, trajectory, no_fix_reason, events = log.time_s, log.gps_ns, None, "", accumulator.events
    attack_s = min((event.start_s for event in detection.events if event.kind in ATTACK_KINDS), default=math.inf)
    try:
        measurements = generator.get_measurements() if samples else extract_measurements(log, store, systems)
        time_s, gps_ns, events = measurements.ranges.time_s, measurements.ranges.gps_ns, events + measurements.events
        trajectory = build_trajectory(measurements, start_s, end_s, attack_s, detection.spoofed_systems)
    except GnssrxError as error:  # That includes a date that no ephemeris fits, which may be the attack itself.
        no_fix_reason = str(error).removeprefix(f"{log.source}: ")
    cn0, sky = observables.get("cn0_dbhz"), trajectory.sky if trajectory else reducer.extract_sky_positions()
    return Overview(
        source=detection.source,
        detection=detection,
        start_s=start_s,
        end_s=end_s,
        gps_time=_get_gps_time(time_s, gps_ns, start_s),
        tests=_bin_scores(detection, min(compute_median_step_s(detection.time_s), end_s - start_s)),
        observables=observables,
        signals=reducer.bin_cn0_by_band(),
        satellites=_summarise_satellites(cn0, sky, detection) if cn0 else [],
        samples=samples,
        route=trajectory,
        sky=sky,
        reported_fixes=None if trajectory else reducer.extract_fixes(attack_s),
        no_fix_reason=no_fix_reason,
        receiver_events=sorted(events),
    )


def _get_log_span_s(log: Log, options: RecordingOptions) -> tuple[float, float]:
    """A log's epoch stands for the interval that follows it."""
    start_s, log_end_s = options.get("start_s") or 0.0, float(log.time_s.max()) + compute_median_step_s(log.time_s)
    if start_s > log_end_s:
        raise GnssrxError(f"Invalid start_s={start_s:g}: {log.source} ends at {log_end_s:g} s.")
    return max(float(log.time_s.min()), start_s), min(log_end_s, start_s + (options.get("duration_s") or math.inf))


def _bin_scores(detection: Detection, epoch_s: float) -> Grid | None:
    """`Detection.time_s` is the end of each epoch, and a bin is placed by its start."""
    start_s = detection.time_s - epoch_s
    series = {name: (start_s, score.values / score.threshold) for name, score in detection.scores.items()}
    return build_grid_from_series(series) if series else None


def _get_gps_time(time_s: Floats, gps_ns: NDArray[np.int64], start_s: float) -> datetime | None:
    if not len(dated := np.flatnonzero(gps_ns != UNKNOWN_NS)):
        return None
    return convert_gps_s_to_datetime(round(gps_ns[dated[0]] / SECOND_NS - time_s[dated[0]] + start_s, 3))


def _summarise_satellites(cn0: Grid, sky: SkyPositions | None, detection: Detection) -> list[SatelliteRow]:
    rows = []
    for name, values in zip(cn0.names, cn0.mean, strict=True):
        is_observed = np.isfinite(values)
        elevations_deg = sky.elevation_deg[sky.satellite == name].tolist() if sky else []
        kinds = tuple(dict.fromkeys(event.kind for event in detection.events if name in event.satellites))
        observed_s, median_dbhz = float(np.diff(cn0.edges_s)[is_observed].sum()), float(np.median(values[is_observed]))
        rows.append(SatelliteRow(name, observed_s, median_dbhz, max(elevations_deg, default=math.nan), kinds))
    return rows
