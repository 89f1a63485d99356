"""Position, velocity, time and RAIM from a log, tracks or a recording."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd

from gnssrx.core.errors import GnssrxError
from gnssrx.core.recording import PathLike, RecordingOptions, Source
from gnssrx.core.tracks import Tracks
from gnssrx.ingest.logs.rinex_nav import write_navigation
from gnssrx.ingest.logs.rinex_writer import write_observations
from gnssrx.ingest.outputs import OutputTransaction
from gnssrx.ingest.tables.observables import write_table
from gnssrx.navigation.pvt.raim import DEFAULT_FALSE_ALARM
from gnssrx.navigation.pvt.solver import DEFAULT_MASK_DEG
from gnssrx.navigation.systems import PVT_SYSTEMS, Systems
from gnssrx.pipeline.dispatch import check_step, is_log_source, read_logs, read_track_blocks
from gnssrx.pipeline.positioning.fix_table import build_fix_table
from gnssrx.pipeline.positioning.measurement_generator import Date, MeasurementGenerator, parse_date_gps_s
from gnssrx.pipeline.positioning.measurement_set import (
    RANGING_OBSERVABLES,
    EphemerisStore,
    MeasurementSet,
    NoFixError,
    compute_pvt,
    extract_measurements,
)
from gnssrx.pipeline.positioning.separation import separate_solutions

_logger = logging.getLogger(__name__)


def position(
    source: Source | Tracks,
    output: PathLike | None = None,
    *,
    nav: PathLike | Sequence[PathLike] | None = None,
    date: Date | None = None,
    step_s: float = 1.0,
    mask_deg: float = DEFAULT_MASK_DEG,
    false_alarm: float = DEFAULT_FALSE_ALARM,
    rinex: PathLike | None = None,
    force: bool = False,
    **options: Unpack[RecordingOptions],
) -> pd.DataFrame:
    """Compute position, velocity and clock at each epoch, and test them with RAIM.

    Args:
        source: A log with pseudoranges, tracks, a tracks file or a recording.
        output: A file for the table, or "-" for standard output.
        nav: RINEX navigation files. They are needed if `source` holds no navigation message.
        date: The date of the input. It resolves the week rollover of a recording, and gives an RTCM stream its week.
        step_s: For tracks and recordings, the interval between epochs.
        mask_deg: The elevation mask.
        false_alarm: RAIM's false alarm probability per epoch.
        rinex: For tracks and recordings, a name to which `.obs` and `.nav` are appended for RINEX output.
        force: Replace existing outputs.
        **options: As for `track`. `systems` also applies to logs, and defaults to GPS, or to the next system if the
            input has no GPS. `peaks=2` separates two solutions under a spoofing attack.

    Returns:
        One row per epoch, or with `peaks=2` per epoch and solution. An epoch without a fix has a NaN position.

    Raises:
        NoFixError: No epoch has a fix. The message says what is missing.
    """
    check_step(step_s)
    if not -90 <= mask_deg < 90:
        raise GnssrxError(f"Invalid mask_deg={mask_deg:g}: it must be at least -90 and less than 90.")
    if not 0 < false_alarm < 1:
        raise GnssrxError(f"Invalid false_alarm={false_alarm:g}: it must be between 0 and 1.")
    store, is_log, peaks = EphemerisStore(nav), is_log_source(source, options), options.get("peaks") or 1
    if is_log and rinex is not None:
        raise GnssrxError(
            f"{source} is a log, and `rinex` needs tracks or a recording. RTKLIB's convbin converts logs."
        )
    if peaks not in (1, 2):
        raise GnssrxError(f"Invalid peaks={peaks}: it must be 1 or 2.")
    if is_log and peaks != 1:
        raise GnssrxError(f"{source} is a log, and peaks={peaks} needs tracks or a recording.")
    stem = Path(rinex).with_suffix("") if rinex and Path(rinex).suffix in (".obs", ".nav") else rinex
    with OutputTransaction(force=force, inputs=[source, *store.paths]) as outputs:
        table_path = outputs.claim_file(output)
        rinex_paths = [outputs.claim_file(f"{stem}{suffix}", parameter="rinex") for suffix in (".obs", ".nav") if stem]
        if is_log:
            measurements = _read_log_measurements(source, store, date, options.get("systems"))
        else:
            generator = MeasurementGenerator(step_s, store, date, options.get("systems"), peaks)
            for block in read_track_blocks(source, options):
                generator.process_block(block)
            measurements = generator.get_measurements()
        if peaks == 1:
            measurements, fixes = compute_pvt(measurements, mask_deg, false_alarm)
            table = build_fix_table(measurements, fixes)
        else:
            grouped, fixes, labels = separate_solutions(measurements, mask_deg, false_alarm)
            table = build_fix_table(grouped, fixes, **labels._asdict())
            table = table.sort_values(["time_s", "solution"], ignore_index=True)
        _check_fix_count(table, mask_deg)
        if not is_log:
            start_date = table["gps_time"].iloc[0].date()
            _logger.info("%s: dated %s by %s.", measurements.source, start_date, measurements.week_source)
        if rinex_paths:
            _write_rinex(rinex_paths, measurements, table)
        if table_path:
            write_table(table, table_path, "position")
    return table


def _read_log_measurements(
    source: Any, store: EphemerisStore, date: Date | None, systems: Systems | None
) -> MeasurementSet:
    range_systems, date_gps_s = "".join(PVT_SYSTEMS), parse_date_gps_s(date)
    logs = list(
        read_logs(source, RANGING_OBSERVABLES, 1.0, store, range_systems=range_systems, reference_gps_s=date_gps_s)
    )
    if not logs:
        raise GnssrxError(f"{source}: is a navigation file. Give the observation file, and this one with `nav`.")
    if len(logs) > 1:
        raise GnssrxError(f"{source}: holds {len(logs)} logs. Give one of them, such as {logs[0].source}.")
    return extract_measurements(logs[0], store, systems)


def _check_fix_count(table: pd.DataFrame, mask_deg: float) -> None:
    """Raise `NoFixError` if no row of `table` has a fix, and log the usual cause if some have none."""
    if (failed := table[table["x_m"].isna()]).empty:
        return
    if ((failed["satellites"] == 4) | (failed["raim_dof"] > 0)).mean() <= 0.5:
        cause = f"too few satellites with a pseudorange and an ephemeris are above {mask_deg:g} degrees"
    else:
        cause = "the pseudoranges fit no position near the Earth, or the geometry is weak. Check the ephemerides' date"
    if len(failed) == len(table):
        raise NoFixError(f"{table.attrs['source']}: no epoch has a fix: {cause}.")
    _logger.info("%s: %d of %d epochs have no fix: %s.", table.attrs["source"], len(failed), len(table), cause)


def _write_rinex(paths: Sequence[Any], measurements: MeasurementSet, table: pd.DataFrame) -> None:
    position_m = np.nanmedian(table[["x_m", "y_m", "z_m"]], axis=0)
    first_peaks = measurements.ranges.select_rows(measurements.ranges.peak_index == 0)
    write_observations(paths[0], first_peaks, Path(measurements.source).stem, position_m)
    write_navigation(paths[1], measurements.navigation)
