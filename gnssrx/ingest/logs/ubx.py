"""u-blox UBX messages: C/N0, raw measurements, fixes, front-end monitors and navigation message words."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.constants import SPEED_OF_LIGHT_M_S
from gnssrx.ingest.logs import ubx_ids as ids
from gnssrx.ingest.logs import ubx_time as types
from gnssrx.ingest.logs.decoder import NO_OFFSET, add_direction, add_fix, convert_ecef_to_fix
from gnssrx.ingest.logs.epochs import EpochAssembler, EpochLookup
from gnssrx.ingest.logs.frames import Frames, define_record
from gnssrx.ingest.logs.record import RAW_MEASUREMENTS, Integers, NavigationWords, Spectra, encode_signal
from gnssrx.ingest.logs.signal_codes import get_band_signal
from gnssrx.ingest.logs.skipped_input import SkippedInput
from gnssrx.ingest.logs.slips import HALF_CYCLE, SLIP, ChannelHistory
from gnssrx.navigation.gps_time import SECOND_NS

_RXM_SFRB, _RXM_SFRBX, _MON_HW, _MON_SPAN, _MON_RF, _SEC_SIG = 0x0211, 0x0213, 0x0A09, 0x0A31, 0x0A38, 0x2709
MONITOR_TYPES = (_MON_HW, _MON_SPAN, _MON_RF, _SEC_SIG)

_RAWX = define_record(
    32, range_m=("f8", 0), cycles=("f8", 8), doppler_hz=("f4", 16), gnss=("u1", 20), sv=("u1", 21), sig=("u1", 22),
    frequency=("u1", 23), lock_ms=("u2", 24), cn0=("u1", 26), range_std=("u1", 27), status=("u1", 30),
)  # fmt: skip
_RAW = define_record(
    24, cycles=("f8", 0), range_m=("f8", 8), doppler_hz=("f4", 16), sv=("u1", 20), cn0=("i1", 22), lli=("u1", 23)
)
_SIG = define_record(16, gnss=("u1", 0), sv=("u1", 1), sig=("u1", 2), cn0=("u1", 6))
_SAT = define_record(12, gnss=("u1", 0), sv=("u1", 1), cn0=("u1", 2), elevation=("i1", 3), azimuth=("i2", 4))
_SVINFO = define_record(12, sv=("u1", 1), cn0=("u1", 4), elevation=("i1", 5), azimuth=("i2", 6))
_MEASX = define_record(24, gnss=("u1", 0), sv=("u1", 1), cn0=("u1", 2))
# Header length and repeated block of each message with C/N0. An epoch takes its C/N0 from the first that it has.
SIGNAL_MESSAGES = {
    types.RXM_RAWX: (16, _RAWX),
    types.RXM_RAW: (8, _RAW),
    types.NAV_SIG: (8, _SIG),
    types.NAV_SAT: (8, _SAT),
    types.NAV_SVINFO: (8, _SVINFO),
    types.RXM_MEASX: (44, _MEASX),
    types.NAV2_SIG: (8, _SIG),
    types.NAV2_SAT: (8, _SAT),
}
_PVT = define_record(
    84, fix_type=("u1", 20), flags=("u1", 21), count=("u1", 23), longitude=("i4", 24), latitude=("i4", 28),
    height_mm=("i4", 32), accuracy_mm=("u4", 40), speed_mm_s=("i4", 60), is_invalid=("u1", 78),
)  # fmt: skip
_SOL = define_record(
    52, fix_type=("u1", 10), flags=("u1", 11), position_cm=("3i4", 12), accuracy_cm=("u4", 24),
    velocity_cm_s=("3i4", 28), count=("u1", 47),
)  # fmt: skip
_POSLLH = define_record(28, longitude=("i4", 4), latitude=("i4", 8), height_mm=("i4", 12), accuracy_mm=("u4", 20))
_CLOCK = define_record(20, bias_ns=("i4", 4), drift_ns_s=("i4", 8), accuracy_ns=("u4", 12))
_HW = define_record(60, noise=("u2", 16), agc=("u2", 18), flags=("u1", 22), jam=("u1", 45))
_HW_UBLOX6 = define_record(68, noise=("u2", 16), agc=("u2", 18), flags=("u1", 22), jam=("u1", 53))
_RF = define_record(
    24, block=("u1", 0), flags=("u1", 1), noise=("u2", 12), agc=("u2", 14), jam=("u1", 16), band=("u1", 21)
)
_RF_SHORT = define_record(20, block=("u1", 0), jam=("u1", 3), noise=("u2", 12), agc=("u2", 14))
_SPAN = define_record(272, power=("256u1", 0), span_hz=("u4", 256), centre_hz=("u4", 264), gain_db=("u1", 268))
_SEC_SIG_V1 = define_record(12, version=("u1", 0), jamming=("u1", 4), spoofing=("u1", 8))
_SEC_SIG_V2 = define_record(4, version=("u1", 0), flags=("u1", 1))
_STATUS = define_record(16, flags=("u1", 7))
_SFRB = define_record(42, sv=("u1", 1), words=("10u4", 2))
_SFRBX = define_record(8, gnss=("u1", 0), sv=("u1", 1), sig=("u1", 2), frequency=("u1", 3), count=("u1", 4))

_GNSS_FIX_TYPES = (2, 3, 4, 5)  # Not dead reckoning alone.
_MAX_CLOCK_ACCURACY_NS = 100_000
_MAX_ACCURACY_MM = 100_000
_SPECTRUM_STEP_DB = 0.25
_SPECTRUM_POWER = (10 ** (np.arange(256) * _SPECTRUM_STEP_DB / 10)).astype(np.float32)
_LNAV_PREAMBLE = 0x8B
_GLONASS_CHANNEL_OFFSET = 7
_L1, _L2, _L3, _L5, _E6 = map(encode_signal, "12356")
_STATED_BANDS = np.array([0, _L1, _L2, _L3, _L5] + [0] * 251)


class UbxDecoder(types.UbxTagReader):
    """A message without a time belongs to the epoch before it."""

    def __init__(self, assembler: EpochAssembler) -> None:
        super().__init__()
        self._assembler = assembler
        self._lock_times, self._half_cycles = ChannelHistory(), ChannelHistory()
        self._first_l2_offset = self._first_l5_offset = self._first_solution_offset = NO_OFFSET
        description = "value(s) of an unknown signal or an unidentified GLONASS satellite"
        self.unidentified = SkippedInput(assembler.source, description, "byte")

    def add_values(self, frames: Frames, stream_offset: int, get_epoch: EpochLookup) -> None:
        present = set(np.unique(frames.message_type).tolist())
        for rank, (message_type, (header_bytes, layout)) in enumerate(SIGNAL_MESSAGES.items()):
            if message_type in present:
                selected = frames.select_type(message_type)
                start, blocks = selected.read_blocks(header_bytes, layout)
                self._add_signals(selected, start, blocks, stream_offset, get_epoch, rank)
        if present.intersection((_MON_RF, _MON_HW)):
            self._add_monitors(frames, stream_offset, get_epoch)
        for message_type, add_message in _MESSAGE_READERS.items():
            if message_type in present:
                add_message(self._assembler, frames.select_type(message_type), get_epoch)
        if present.intersection((types.NAV_POSLLH, types.NAV_PVT, types.NAV_SOL)):
            self._add_positions(frames, stream_offset, get_epoch)
        if present.intersection((_RXM_SFRB, _RXM_SFRBX)):
            _add_navigation_words(self._assembler, frames, get_epoch)

    def _add_signals(
        self, frames: Frames, start: Integers, blocks: Any, stream_offset: int, get_epoch: EpochLookup, rank: int
    ) -> None:
        fields, epoch = blocks.dtype.names, get_epoch(start)
        gnss_id, sv_id = (blocks["gnss"], blocks["sv"]) if "gnss" in fields else ids.LEGACY_IDS[:, blocks["sv"]]
        satellite = ids.SATELLITE_CODES[gnss_id, sv_id]
        signal = ids.SIGNAL_CODES[gnss_id, blocks["sig"] if "sig" in fields else 0]
        is_identified, is_tracked = (satellite > 0) & (signal > 0), blocks["cn0"] > 0
        self.unidentified.add(stream_offset + start[is_tracked & ~is_identified])
        self._assembler.add("cn0_dbhz", epoch, satellite, signal, blocks["cn0"], is_identified & is_tracked, rank)
        if "elevation" in fields:
            add_direction(self._assembler, epoch, satellite, blocks["elevation"].astype(int), blocks["azimuth"], rank)
        if "sig" in fields:
            band, offset = signal >> 8, stream_offset + start
            is_l2 = (band == ord("7")) | ((band == ord("2")) & (gnss_id != ids.GNSS_BEIDOU))
            self._first_l2_offset = offset[is_l2].min(initial=self._first_l2_offset)
            self._first_l5_offset = offset[band == ord("5")].min(initial=self._first_l5_offset)
        if "range_m" in fields and self._assembler.options.is_requested(*RAW_MEASUREMENTS):
            measurements = {
                "pseudorange_m": (blocks["range_m"], blocks["range_m"] != 0),
                "carrier_phase_cycles": (blocks["cycles"], blocks["cycles"] != 0),
                "doppler_hz": (blocks["doppler_hz"], True),
            }
            if "lli" in fields:
                measurements["loss_of_lock"] = (blocks["lli"] & 3, (blocks["lli"] & 3 > 0) & (blocks["cycles"] != 0))
            else:
                header_start, header = frames.read_headers(types.RAWX_HEADER)
                self._assembler.add("discontinuity", get_epoch(header_start), 0, 0, 1, header["status"] & 2 > 0)
                has_week = header["week"][np.searchsorted(header_start, start)] > 0
                measurements |= self._read_rawx(blocks, satellite, signal, has_week)
            for observable, (value, is_valid) in measurements.items():
                self._assembler.add(observable, epoch, satellite, signal, value, is_identified & is_valid, rank)

    def _read_rawx(self, blocks: Any, satellite: Any, signal: Any, has_week: Any) -> dict[str, tuple[Any, Any]]:
        """Return the values of each observable, and which of them are valid."""
        status = blocks["status"]
        has_range = (blocks["range_m"] != 0) & (status & 1 > 0) & has_week
        has_phase = (blocks["cycles"] != 0) & (status & 2 > 0)
        indicator = np.zeros(len(blocks), np.uint8)
        if self._assembler.options.is_requested("loss_of_lock"):
            channel, phase_status = (satellite[has_phase], signal[has_phase]), status[has_phase]
            has_slipped = self._lock_times.find_lock_resets(*channel, blocks["lock_ms"][has_phase])
            # The phase also steps when the receiver starts or stops subtracting half a cycle.
            has_slipped |= (
                np.abs(self._half_cycles.exchange_values(*channel, phase_status & 8) - (phase_status & 8)) > 0
            )
            indicator[has_phase] = SLIP * has_slipped + HALF_CYCLE * (phase_status & 4 == 0)
        is_fdma = (blocks["gnss"] == ids.GNSS_GLONASS) & (blocks["frequency"] <= 13)
        return {
            "pseudorange_m": (blocks["range_m"], has_range),
            "pseudorange_sigma_m": (np.ldexp(0.01, (blocks["range_std"] & 15).astype(np.int32)), has_range),
            "carrier_phase_cycles": (blocks["cycles"], has_phase),
            "loss_of_lock": (indicator, indicator > 0),
            "frequency_channel": (blocks["frequency"].astype(int) - _GLONASS_CHANNEL_OFFSET, is_fdma),
        }

    def _add_positions(self, frames: Frames, stream_offset: int, get_epoch: EpochLookup) -> None:
        """NAV-POSLLH has no validity flag, so it is used only without NAV-PVT and NAV-SOL, and only if accurate."""
        solutions = stream_offset + frames.select_type(types.NAV_PVT, types.NAV_SOL).start
        self._first_solution_offset = int(solutions.min(initial=self._first_solution_offset))
        start, position = frames.select_type(types.NAV_POSLLH).read_headers(_POSLLH)
        is_valid = (stream_offset + start < self._first_solution_offset) & (position["accuracy_mm"] <= _MAX_ACCURACY_MM)
        add_fix(self._assembler, get_epoch(start), _convert_position(position), is_valid, rank=2)

    def _add_monitors(self, frames: Frames, stream_offset: int, get_epoch: EpochLookup) -> None:
        monitors = frames.select_type(_MON_RF)
        block_count = monitors.data[monitors.start + 1].astype(np.int64)
        for layout in (_RF, _RF_SHORT):
            start, blocks = monitors.take(monitors.length - 4 == block_count * layout.itemsize).read_blocks(4, layout)
            # Older firmware does not state the band. The second block is L2 or L5 by model, which the signals show.
            offset = stream_offset + start
            second_band = np.where((offset > self._first_l5_offset) & (offset < self._first_l2_offset), _L5, _L2)
            band = np.choose(np.minimum(blocks["block"], 3), [_L1, second_band, _L5, _E6])
            if layout is _RF:
                band = np.where(_STATED_BANDS[blocks["band"]], _STATED_BANDS[blocks["band"]], band)
            self._add_monitor(get_epoch(start), band, blocks, blocks["flags"] & 3 if layout is _RF else 0, 0)
        hardware = frames.select_type(_MON_HW)  # It repeats the first block of MON-RF.
        for layout in (_HW, _HW_UBLOX6):
            start, blocks = hardware.take(hardware.length == layout.itemsize).read_headers(layout)
            self._add_monitor(get_epoch(start), _L1, blocks, blocks["flags"] >> 2 & 3, 1)

    def _add_monitor(self, epoch: Integers, band: Any, blocks: NDArray[Any], jamming_state: Any, rank: int) -> None:
        if len(blocks):
            for observable, field in (("agc_count", "agc"), ("jam_indicator", "jam"), ("noise_level", "noise")):
                self._assembler.add(observable, epoch, 0, band, blocks[field], rank=rank)
            self._assembler.add("jamming_state", epoch, 0, band, jamming_state, jamming_state > 0)


def _convert_position(record: NDArray[Any]) -> dict[str, Any]:
    return {
        "latitude_deg": record["latitude"] / 1e7,
        "longitude_deg": record["longitude"] / 1e7,
        "height_m": record["height_mm"] / 1e3,
        "accuracy_m": record["accuracy_mm"] / 1e3,
    }


def _add_pvt(assembler: EpochAssembler, frames: Frames, get_epoch: EpochLookup) -> None:
    start, pvt = frames.read_headers(_PVT)
    is_valid = np.isin(pvt["fix_type"], _GNSS_FIX_TYPES) & (pvt["flags"] & 1 > 0)
    is_valid &= (pvt["is_invalid"] & 1 == 0) | (frames.length[frames.length >= _PVT.itemsize] == _PVT.itemsize)
    values = _convert_position(pvt) | {"speed_m_s": pvt["speed_mm_s"] / 1e3, "satellite_count": pvt["count"]}
    add_fix(assembler, get_epoch(start), values, is_valid)


def _add_solution(assembler: EpochAssembler, frames: Frames, get_epoch: EpochLookup) -> None:
    start, solution = frames.read_headers(_SOL)
    is_valid = np.isin(solution["fix_type"], _GNSS_FIX_TYPES) & (solution["flags"] & 1 > 0)
    solution = solution[is_valid]
    values = convert_ecef_to_fix(solution["position_cm"] / 100) | {
        "accuracy_m": solution["accuracy_cm"] / 100,
        "speed_m_s": np.linalg.norm(solution["velocity_cm_s"] / 100, axis=1),
        "satellite_count": solution["count"],
    }
    add_fix(assembler, get_epoch(start[is_valid]), values, True, rank=1)


def _add_clock(assembler: EpochAssembler, frames: Frames, get_epoch: EpochLookup) -> None:
    start, clock = frames.read_headers(_CLOCK)
    for observable, field in (("clock_bias_m", "bias_ns"), ("clock_drift_m_s", "drift_ns_s")):
        value = clock[field] * (SPEED_OF_LIGHT_M_S / SECOND_NS)
        assembler.add(observable, get_epoch(start), 0, 0, value, clock["accuracy_ns"] <= _MAX_CLOCK_ACCURACY_NS)


def _add_spectra(assembler: EpochAssembler, frames: Frames, get_epoch: EpochLookup) -> None:
    start, blocks = frames.read_blocks(4, _SPAN)
    epoch, band = get_epoch(start), get_band_signal(blocks["centre_hz"])
    mean_db = 10 * np.log10(_SPECTRUM_POWER[blocks["power"]].sum(axis=1, dtype=np.float64) / 256)
    assembler.add("spectrum_power_db", epoch, 0, band, mean_db - blocks["gain_db"])
    median, peak = np.sort(blocks["power"], axis=1, kind="stable")[:, [128, -1]].T
    assembler.add("spectrum_peak_db", epoch, 0, band, (peak - median) * _SPECTRUM_STEP_DB)
    if assembler.options.is_requested("spectrum"):
        centre_hz, span_hz, gain_db = (blocks[name].astype(np.float64) for name in ("centre_hz", "span_hz", "gain_db"))
        power_db = blocks["power"] * np.float32(_SPECTRUM_STEP_DB)
        assembler.add_spectra(Spectra(epoch.astype(np.int32), centre_hz, span_hz, gain_db, power_db))


def _add_security(assembler: EpochAssembler, frames: Frames, get_epoch: EpochLookup) -> None:
    """The receiver's own verdicts, for all bands. State 0 means unknown. Version 3 has the layout of version 2."""
    start_1, version_1 = frames.read_headers(_SEC_SIG_V1)
    start_2, version_2 = frames.read_headers(_SEC_SIG_V2)
    for start, is_version, jamming, spoofing in (
        (start_1, version_1["version"] == 1, version_1["jamming"] >> 1 & 3, version_1["spoofing"] >> 1 & 7),
        (start_2, np.isin(version_2["version"], (2, 3)), version_2["flags"] >> 1 & 3, version_2["flags"] >> 4 & 7),
    ):
        assembler.add("jamming_state", get_epoch(start), 0, 0, jamming, is_version & (jamming > 0))
        assembler.add("spoofing_state", get_epoch(start), 0, 0, spoofing, is_version & (spoofing > 0))


def _add_status(assembler: EpochAssembler, frames: Frames, get_epoch: EpochLookup) -> None:
    start, status = frames.read_headers(_STATUS)
    spoofing = status["flags"] >> 3 & 3
    assembler.add("spoofing_state", get_epoch(start), 0, 0, spoofing, spoofing > 0, rank=1)


_MESSAGE_READERS = {
    types.NAV_PVT: _add_pvt,
    types.NAV_SOL: _add_solution,
    types.NAV_CLOCK: _add_clock,
    types.NAV_STATUS: _add_status,
    _MON_SPAN: _add_spectra,
    _SEC_SIG: _add_security,
}


def _add_navigation_words(assembler: EpochAssembler, frames: Frames, get_epoch: EpochLookup) -> None:
    def add_rows(start: Integers, gnss_id: Any, sv_id: Any, signal_id: Any, words: Any, is_kept: Any) -> None:
        satellite, signal = ids.SATELLITE_CODES[gnss_id, sv_id], ids.SIGNAL_CODES[gnss_id, signal_id]
        if (is_kept := is_kept & (satellite > 0)).any():
            epoch = get_epoch(start[is_kept]).astype(np.int32)
            assembler.add_navigation_words(NavigationWords(epoch, satellite[is_kept], signal[is_kept], words[is_kept]))

    start, legacy = frames.select_type(_RXM_SFRB).read_headers(_SFRB)
    (gnss_id, sv_id), words = ids.LEGACY_IDS[:, legacy["sv"]], legacy["words"] & 0xFFFFFF
    is_lnav = np.isin(gnss_id, (ids.GNSS_GPS, ids.GNSS_QZSS)) & (words[:, 0] >> 16 == _LNAV_PREAMBLE)
    add_rows(start, gnss_id, sv_id, 0, words, is_lnav)

    frames = frames.select_type(_RXM_SFRBX)
    frames = frames.take(frames.length >= _SFRBX.itemsize)
    start, header = frames.read_headers(_SFRBX)
    gnss_id, signal_id = header["gnss"], header["sig"]
    count = np.where(frames.length >= 8 + 4 * header["count"].astype(int), header["count"], 0)
    is_inav = (gnss_id == ids.GNSS_GALILEO) & np.isin(signal_id, (0, 1, 5)) & np.isin(count, (8, 9))
    is_beidou = (gnss_id == ids.GNSS_BEIDOU) & (signal_id <= 1) & (count == 10)
    is_glonass = (gnss_id == ids.GNSS_GLONASS) & (signal_id == 0) & (count == 4)
    is_present = np.arange(10) < np.where(is_inav, 8, count)[:, None]
    offsets = np.where(is_present, start[:, None] + 8 + 4 * np.arange(10), 0)
    words = frames.read_records(offsets.ravel(), np.dtype("<u4")).reshape(-1, 10) * is_present
    # CNAV also has ten words, and early firmware leaves sigId unset, so the position of the preamble decides.
    is_lnav = np.isin(gnss_id, (ids.GNSS_GPS, ids.GNSS_QZSS)) & (count == 10)
    is_lnav &= (words[:, 0] >> 22 & 0xFF == _LNAV_PREAMBLE) & (words[:, 0] >> 24 != _LNAV_PREAMBLE)
    words[is_lnav] = words[is_lnav] >> 6 & 0xFFFFFF
    words[is_glonass, 4] = header["frequency"][is_glonass]
    signal_id = np.where(is_inav, np.maximum(signal_id, 1), 0)
    add_rows(start, gnss_id, header["sv"], signal_id, words, is_lnav | is_inav | is_beidou | is_glonass)
