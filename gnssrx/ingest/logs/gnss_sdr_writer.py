"""Writing tracks as GNSS-SDR tracking dumps."""

import os
import re
import shutil
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.channel import parse_channel_name
from gnssrx.core.errors import GnssrxError
from gnssrx.core.recording import PathLike
from gnssrx.core.tracks import Rows, Tracks
from gnssrx.ingest.logs.gnss_sdr import RECORD, SAMPLE_COUNT
from gnssrx.ingest.matlab import write_vectors
from gnssrx.receiver.signal_quality import (
    compute_imbalance,
    compute_main_lobe_chips,
    select_early_prompt_late,
    select_tap,
)
from gnssrx.signals.registry import SIGNALS, get_signal

_LOCK_TEST_DURATION_S = 0.5
_DUMP_NAME = re.compile(r"tracking_ch\d+\.(dat|mat)")
# GPS, SBAS and QZSS share one PRN range. Each further system gets its own.
_SHARED_PRN_SYSTEMS, _SYSTEM_NUMBER_STEP, _PEAK_NUMBER_STEP = "GSJ", 300, 10_000


def get_channel_number(channel_name: str) -> int:
    """Return N of `tracking_ch<N>`: the PRN, plus 300 for Galileo, plus 10000 for a second peak."""
    signal = get_signal(channel_name)
    other_systems = [system for system in SIGNALS if system not in _SHARED_PRN_SYSTEMS]
    system_index = other_systems.index(signal.system) + 1 if signal.system in other_systems else 0
    peak_index = parse_channel_name(channel_name)[1]
    return signal.parse_prn(channel_name) + _SYSTEM_NUMBER_STEP * system_index + _PEAK_NUMBER_STEP * peak_index


class DumpWriter:
    """Appends blocks of tracks to one .dat file (96-byte records) per channel, and writes .mat (7.3) files on exit."""

    def __init__(self, directory: PathLike) -> None:
        self._directory = Path(directory)
        self._recent_lock_tests: dict[str, NDArray[np.float64]] = {}

    def __enter__(self) -> Self:
        self._directory.mkdir(exist_ok=True)
        for path in self._directory.iterdir():  # Dumps of an earlier run would be read as channels of this one.
            if _DUMP_NAME.fullmatch(path.name):
                path.unlink()
        return self

    def __exit__(
        self, error_type: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        paths = [path for path in map(self._get_path, self._recent_lock_tests) if path.exists()]
        for path in paths:  # A failed write leaves part of a record.
            os.truncate(path, path.stat().st_size // RECORD.itemsize * RECORD.itemsize)
        for path in paths:
            if isinstance(error, OSError) or shutil.disk_usage(self._directory).free < 2 * path.stat().st_size:
                cause = error.strerror if isinstance(error, OSError) else "the disk is full"
                raise GnssrxError(
                    f"{self._directory} cannot be written: {cause}. The .dat files hold what was tracked."
                )
            records = np.memmap(path, RECORD, "r")
            write_vectors(path.with_suffix(".mat"), {name: records[name] for name in RECORD.names or ()})

    def write(self, block: Tracks) -> None:
        for channel_name, rows in block.satellites.items():
            if len(rows["time_s"]):
                with self._get_path(channel_name).open("ab") as file:
                    file.write(self._build_records(channel_name, rows, block).data)

    def _get_path(self, channel_name: str) -> Path:
        return self._directory / f"tracking_ch{get_channel_number(channel_name)}.dat"

    @np.errstate(invalid="ignore", divide="ignore")
    def _build_records(self, channel_name: str, rows: Rows, block: Tracks) -> NDArray[Any]:
        signal, offsets_chips = get_signal(channel_name), block.tap_offsets_chips
        early, prompt, late = map(np.nan_to_num, select_early_prompt_late(rows["taps"], offsets_chips, signal))
        records = np.zeros(len(prompt), RECORD)
        code_rate_hz = signal.chip_rate_hz + rows["doppler_hz"].astype(np.float64) / signal.cycles_per_chip
        end_sample = (rows["time_s"] + signal.code_length_chips / code_rate_hz) * block.description.rate_hz
        records[SAMPLE_COUNT] = records["aux2"] = np.floor(end_sample)
        records["aux1"] = end_sample % 1
        records["abs_E"], records["abs_P"], records["abs_L"] = np.abs(early), np.abs(prompt), np.abs(late)
        if len(signal.subcarrier) > 1:
            for field, sign in (("abs_VE", -1), ("abs_VL", 1)):
                # These taps identify a BOC signal to the reader, so they are not zero even if they were not tracked.
                magnitude = np.abs(select_tap(rows["taps"], offsets_chips, sign * signal.side_peak_chips))
                records[field] = np.fmax(magnitude, np.finfo(np.float32).tiny)
        data_prompt = rows.get("data_prompt", prompt)
        records["Prompt_I"], records["Prompt_Q"] = data_prompt.real, data_prompt.imag
        cycles = rows["carrier_phase_cycles"] + rows["doppler_hz"] * signal.code_period_s
        records["acc_carrier_phase_rad"] = -2 * np.pi * cycles
        records["carrier_doppler_hz"] = records["carr_error_filt_hz"] = rows["doppler_hz"]
        records["code_freq_chips"] = code_rate_hz
        error_rad = np.nan_to_num(np.arctan(prompt.imag / prompt.real))
        records["carr_error_hz"] = error_rad / (2 * np.pi)
        imbalance = compute_imbalance(records["abs_E"], records["abs_L"])
        records["code_error_chips"] = np.nan_to_num(imbalance * compute_main_lobe_chips(signal) / 2)
        records["CN0_SNV_dB_Hz"] = np.nan_to_num(rows["cn0_dbhz"])
        lock_tests = np.where(prompt == 0, 0, np.cos(2 * error_rad))
        row_count = round(_LOCK_TEST_DURATION_S / signal.code_period_s)
        records["carrier_lock_test"] = self._smooth_lock_tests(channel_name, lock_tests, row_count)
        records["PRN"] = signal.parse_prn(channel_name)
        return records

    def _smooth_lock_tests(self, channel_name: str, lock_tests: NDArray[Any], row_count: int) -> NDArray[np.float64]:
        """Return the moving average over `row_count` rows, which is about as long as GNSS-SDR's smoothing."""
        values = np.concatenate([self._recent_lock_tests.get(channel_name, np.empty(0)), lock_tests])
        self._recent_lock_tests[channel_name] = values[-row_count:]
        sums, end = np.append(0, np.cumsum(values)), np.arange(len(values) - len(lock_tests), len(values)) + 1
        start = np.maximum(end - row_count, 0)
        return np.asarray((sums[end] - sums[start]) / (end - start))
