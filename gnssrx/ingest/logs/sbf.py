"""Septentrio SBF blocks: measurements, AGC, interference flags, fixes, directions and navigation data."""

import contextlib
from typing import Any

import numpy as np
from pysbf2.sbftypes_decodes import SIGNAL_TYPE

from gnssrx.core.constants import SPEED_OF_LIGHT_M_S
from gnssrx.ingest.logs.decoder import WeekTags, add_direction, add_fix, convert_ecef_to_fix
from gnssrx.ingest.logs.epochs import EpochAssembler, EpochLookup
from gnssrx.ingest.logs.frames import Frames, define_record, expand_groups
from gnssrx.ingest.logs.record import Integers, NavigationWords, decode_satellite, encode_satellite, encode_signal
from gnssrx.ingest.logs.sbf_ephemerides import decode_navigation_block
from gnssrx.ingest.logs.signal_codes import get_carrier_hz
from gnssrx.ingest.logs.skipped_input import SkippedInput
from gnssrx.ingest.logs.slips import HALF_CYCLE, SLIP, ChannelHistory
from gnssrx.navigation.gps_time import WEEK_S

_PVT_CARTESIAN, _PVT_GEODETIC, _SAT_VISIBILITY, _RECEIVER_STATUS, _MEAS_EPOCH, _RF_STATUS = (
    4006,
    4007,
    4012,
    4014,
    4027,
    4092,
)
_GPS_RAW_CA, _GAL_RAW_INAV, _QZS_RAW_CA = 4017, 4023, 4066
_TIMED_BLOCKS = (_PVT_CARTESIAN, _PVT_GEODETIC, _SAT_VISIBILITY, _RECEIVER_STATUS, _MEAS_EPOCH, _RF_STATUS)
_NAVIGATION_BLOCKS = (4002, 4004, 4081, 4095, 5891, 5893)  # GALNav, GLONav, BDSNav, QZSNav, GPSNav, GPSIon

_TIME = define_record(14, tow_ms=("u4", 8), week=("u2", 12))
_MEAS_HEADER = define_record(20, count=("u1", 14), master_bytes=("u1", 15), slave_bytes=("u1", 16), flags=("u1", 17))
_MASTER = define_record(
    20, type=("u1", 1), svid=("u1", 2), code_msb=("u1", 3), code=("u4", 4), doppler=("i4", 8), carrier=("u2", 12),
    carrier_msb=("i1", 14), cn0=("u1", 15), lock_s=("u2", 16), info=("u1", 18), slave_count=("u1", 19),
)  # fmt: skip
_SLAVE = define_record(
    12, type=("u1", 0), lock_s=("u1", 1), cn0=("u1", 2), offsets_msb=("i1", 3), carrier_msb=("i1", 4), info=("u1", 5),
    code=("u2", 6), carrier=("u2", 8), doppler=("u2", 10),
)  # fmt: skip
_PVT = define_record(
    76, mode=("u1", 14), error=("u1", 15), position=("3f8", 16), velocity_m_s=("3f4", 44), bias_ms=("f8", 60),
    drift_ppm=("f4", 68), count=("u1", 74),
)  # fmt: skip
_PVT_ACCURACY = define_record(92, accuracy_cm=("u2", 90))
_VISIBILITY = define_record(6, svid=("u1", 0), azimuth=("u2", 2), elevation=("i2", 4))
_AGC = define_record(2, front_end=("u1", 0), gain_db=("i1", 1))
_RF_HEADER, _RF_BAND = define_record(20, flags=("u1", 16)), define_record(7, info=("u1", 6))
_RAW_LNAV = define_record(60, svid=("u1", 14), is_valid=("u1", 15), words=("10u4", 20))
_RAW_INAV = define_record(52, svid=("u1", 14), is_valid=("u1", 15), source=("u1", 17), words=("8u4", 20))

# (first SVID, last SVID, first satellite)
_SVID_RANGES = (
    (1, 37, "G01"), (38, 61, "R01"), (63, 68, "R25"), (71, 106, "E01"), (120, 140, "S20"), (141, 180, "C01"),
    (181, 190, "J01"), (191, 197, "I01"), (198, 215, "S41"), (216, 222, "I08"), (223, 245, "C41"),
)  # fmt: skip
_SIGNAL_NAMES = [SIGNAL_TYPE[number][3][:2] if number in SIGNAL_TYPE else "" for number in range(64)]
_SIGNAL_CODES = np.array([encode_signal(name) if name[:1].isdigit() else 0 for name in _SIGNAL_NAMES])
_SEMICODELESS_SIGNALS, _GALILEO_E6, _GALILEO_E5B, _EXTENDED_SIGNAL = (1, 2), 19, 21, 31
# The system, if the front end serves only one, and the band, by front-end code.
_FRONT_ENDS = {0: "1", 1: "R1", 2: "6", 3: "2", 4: "R2", 5: "5", 6: "7", 7: "8", 8: "1", 9: "2", 11: "C2", 12: "C6"}
_MAX_LOCK_S = 254  # The limit of a slave signal, and a signal may change roles.
_FIXED_POSITION_MODE = 3
_INTERFERENCE_MODES = (2, 8)  # Detected and cancelled by a notch filter, or detected only.


def _build_tables() -> tuple[Integers, Integers]:
    satellites, front_ends = np.zeros(256, np.int64), np.zeros((2, 256), np.int64)
    for first, last, name in _SVID_RANGES:
        satellites[first : last + 1] = encode_satellite(name) + np.arange(last + 1 - first)
    for code, name in _FRONT_ENDS.items():
        front_ends[:, code] = encode_satellite(name[0]) if len(name) > 1 else 0, encode_signal(name[-1])
    return satellites, front_ends


_SATELLITE_CODES, _FRONT_END_CODES = _build_tables()


class SbfDecoder:
    """Reads the main antenna. Navigation blocks carry the signal's time, so they belong to the epoch before them."""

    def __init__(self, assembler: EpochAssembler) -> None:
        self._assembler = assembler
        self._lock_times = ChannelHistory()
        self._latest_blocks: dict[tuple[int, int], bytes] = {}
        self.unidentified = SkippedInput(assembler.source, "SBF value(s) of an unknown signal or satellite", "byte")

    def read_time_tags(self, frames: Frames, stream_offset: int) -> WeekTags:
        start, time = frames.select_type(*_TIMED_BLOCKS).read_headers(_TIME)
        is_known = time["tow_ms"] < WEEK_S * 1000
        tow_ms, week = (time[name][is_known].astype(np.int64) for name in ("tow_ms", "week"))
        return WeekTags(start[is_known], tow_ms * 1_000_000, np.where(week < 10_000, week, 0), np.ones(len(week), bool))

    def add_values(self, frames: Frames, stream_offset: int, get_epoch: EpochLookup) -> None:
        present = set(np.unique(frames.message_type).tolist())
        if _MEAS_EPOCH in present:
            self._add_measurements(frames.select_type(_MEAS_EPOCH), stream_offset, get_epoch)
        for block_types, add_blocks in _BLOCK_READERS.items():
            if present.intersection(block_types):
                add_blocks(self._assembler, frames.select_type(*block_types), get_epoch)
        blocks = frames.select_type(*_NAVIGATION_BLOCKS)
        blocks = blocks.take(blocks.length > 16)
        columns = blocks.start, blocks.length, blocks.message_type, get_epoch(blocks.start)
        for start, length, block_type, epoch in zip(*(column.tolist() for column in columns), strict=True):
            block = blocks.data[start : start + length].tobytes()
            key = block_type, block[14] << 8 | block[15]
            if self._latest_blocks.get(key) != block[16:]:
                self._latest_blocks[key] = block[16:]
                with contextlib.suppress(ValueError, OverflowError):
                    satellite = decode_satellite(int(_SATELLITE_CODES[block[14]]))
                    self._assembler.add_navigation(epoch, decode_navigation_block(block, satellite))

    def _add_measurements(self, frames: Frames, stream_offset: int, get_epoch: EpochLookup) -> None:
        frames = frames.take(frames.length >= _MEAS_HEADER.itemsize)
        header = frames.read_headers(_MEAS_HEADER)[1]
        frame, offset = _locate_masters(frames, header)
        master = frames.read_records(offset, _MASTER)
        owner, index = expand_groups(master["slave_count"])
        slave_offset = (
            offset[owner] + header["master_bytes"][frame[owner]] + index * header["slave_bytes"][frame[owner]]
        )
        slave = frames.read_records(slave_offset, _SLAVE)
        # Each row is a master, or a slave whose values are offsets from those of its master.
        order = np.argsort(np.concatenate([offset, slave_offset]))
        is_slave, owner = order >= len(master), np.append(np.arange(len(master)), owner)[order]

        def read_field(name: str) -> Integers:
            return np.concatenate([master[name], slave[name]]).astype(np.int64)[order]

        signal_type, info, start = read_field("type"), read_field("info"), frames.start[frame[owner]]
        number = np.where(signal_type & 31 == _EXTENDED_SIGNAL, 32 + (info >> 3), signal_type & 31)
        satellite, signal = _SATELLITE_CODES[master["svid"][owner]], _SIGNAL_CODES[number]
        signal[(number == _GALILEO_E6) & (header["flags"][frame[owner]] & 64 > 0)] = encode_signal("6B")
        master_row = np.flatnonzero(~is_slave)[owner]
        is_fdma = (number[master_row] >= 8) & (number[master_row] <= 11)
        channel = np.where(is_fdma, (info[master_row] >> 3) - 8, np.nan)
        carrier_hz = get_carrier_hz(satellite, signal, channel)

        master_range_m = ((master["code_msb"] & 15) * 2.0**32 + master["code"]) / 1000
        range_m = np.where(master_range_m > 0, master_range_m, np.nan)[owner]
        doppler_hz = np.where(master["doppler"] == -(2**31), np.nan, master["doppler"] / 1e4)[owner]
        doppler_hz[is_slave] *= (carrier_hz / carrier_hz[master_row])[is_slave]
        range_m[is_slave] += _join_signed(slave["offsets_msb"] << 5 >> 5, slave["code"], 3) / 1000
        doppler_hz[is_slave] += _join_signed(slave["offsets_msb"] >> 3, slave["doppler"], 5) / 1e4
        phase_offset_cycles = _join_signed(read_field("carrier_msb"), read_field("carrier"), 8) / 1000
        phase_cycles = range_m * carrier_hz / SPEED_OF_LIGHT_M_S + phase_offset_cycles
        cn0 = read_field("cn0")
        cn0_dbhz = np.where(cn0 == 255, np.nan, cn0 / 4 + np.where(np.isin(number, _SEMICODELESS_SIGNALS), 0, 10))

        is_main_antenna, is_identified = signal_type >> 5 == 0, (satellite > 0) & (signal > 0)
        self.unidentified.add(stream_offset + start[is_main_antenna & ~is_identified])
        is_kept, indicator = is_main_antenna & is_identified, np.zeros(len(start))
        rows = np.flatnonzero(is_kept & ~np.isnan(phase_cycles))
        lock_s = np.minimum(read_field("lock_s")[rows], _MAX_LOCK_S)
        indicator[rows] = SLIP * self._lock_times.find_lock_resets(satellite[rows], signal[rows], lock_s)
        indicator[rows] += HALF_CYCLE * (info[rows] & 4 > 0)
        for observable, value in {
            "cn0_dbhz": cn0_dbhz,
            "pseudorange_m": range_m,
            "carrier_phase_cycles": phase_cycles,
            "doppler_hz": doppler_hz,
            "loss_of_lock": np.where(indicator > 0, indicator, np.nan),
            "frequency_channel": channel,
        }.items():
            self._assembler.add(observable, get_epoch(start), satellite, signal, value, is_kept)


def _join_signed(high: Any, low: Any, high_width: int) -> Any:
    """Join a signed high part and 16 low bits. The most negative value marks an invalid field."""
    value = high.astype(np.int64) * 65_536 + low
    return np.where(value == -(1 << 15 + high_width), np.nan, value)


def _locate_masters(frames: Frames, header: Any) -> tuple[Integers, Integers]:
    """Return the frame and the offset of each master sub-block that fits in its block with its slaves, in order."""
    master_bytes, slave_bytes = (header[name].astype(np.int64) for name in ("master_bytes", "slave_bytes"))
    frame = np.flatnonzero((master_bytes >= _MASTER.itemsize) & (slave_bytes >= _SLAVE.itemsize))
    offset, end = frames.start + _MEAS_HEADER.itemsize, frames.start + frames.length
    found = [np.empty((2, 0), np.int64)]
    for index in range(int(header["count"].max(initial=0))):
        frame = frame[(index < header["count"][frame]) & (offset[frame] + master_bytes[frame] <= end[frame])]
        first = offset[frame]
        offset[frame] += master_bytes[frame] + frames.data[first + 19] * slave_bytes[frame]
        found.append(np.array([frame, first])[:, offset[frame] <= end[frame]])
    frame, offset = np.concatenate(found, axis=1)
    return frame[np.argsort(offset)], np.sort(offset)


def _read_sub_blocks(
    frames: Frames, count_offset: int, first_offset: int, layout: np.dtype[Any]
) -> tuple[Integers, Any]:
    """Return sub-blocks with the start of their block. Their length follows their count in the block's header."""
    frames = frames.take(frames.length >= first_offset)
    count, size = (frames.data[frames.start + count_offset + index].astype(np.int64) for index in (0, 1))
    frame, index = expand_groups(count * ((size >= layout.itemsize) & (first_offset + count * size <= frames.length)))
    start = frames.start[frame]
    return start, frames.read_records(start + first_offset + index * size[frame], layout)


def _add_fixes(assembler: EpochAssembler, frames: Frames, get_epoch: EpochLookup) -> None:
    for rank, block_type in enumerate((_PVT_GEODETIC, _PVT_CARTESIAN)):
        blocks = frames.select_type(block_type)
        start, pvt = blocks.read_headers(_PVT)
        is_valid = (pvt["mode"] & 15 > 0) & (pvt["error"] == 0)
        epoch, pvt = get_epoch(start[is_valid]), pvt[is_valid]
        for observable, value, scale in (
            ("clock_bias_m", pvt["bias_ms"], 1e-3),
            ("clock_drift_m_s", pvt["drift_ppm"], 1e-6),
        ):
            assembler.add(observable, epoch, 0, 0, value * np.float64(scale * SPEED_OF_LIGHT_M_S), value > -1e10, rank)
        if block_type == _PVT_GEODETIC:
            latitude_deg, longitude_deg = np.degrees(pvt["position"][:, :2].T)
            fix = {"latitude_deg": latitude_deg, "longitude_deg": longitude_deg, "height_m": pvt["position"][:, 2]}
        else:
            fix = convert_ecef_to_fix(pvt["position"])
        speed_m_s = np.linalg.norm(pvt["velocity_m_s"].astype(np.float64), axis=1)
        is_measured = pvt["mode"] & 15 != _FIXED_POSITION_MODE
        speed_m_s[speed_m_s > 1e10] = np.nan
        add_fix(assembler, epoch, fix | {"speed_m_s": speed_m_s, "satellite_count": pvt["count"]}, is_measured, rank)
        start, accuracy = blocks.read_headers(_PVT_ACCURACY)
        # The field is twice the root-mean-square error.
        accuracy_cm = accuracy["accuracy_cm"]
        add_fix(assembler, get_epoch(start), {"accuracy_m": accuracy_cm / 200}, accuracy_cm < 65_535, rank)


def _add_directions(assembler: EpochAssembler, frames: Frames, get_epoch: EpochLookup) -> None:
    start, rows = _read_sub_blocks(frames, 14, 16, _VISIBILITY)
    add_direction(
        assembler, get_epoch(start), _SATELLITE_CODES[rows["svid"]], rows["elevation"] / 100, rows["azimuth"] / 100
    )


def _add_gains(assembler: EpochAssembler, frames: Frames, get_epoch: EpochLookup) -> None:
    start, rows = _read_sub_blocks(frames, 28, 32, _AGC)
    system, band = _FRONT_END_CODES[:, rows["front_end"]]
    assembler.add("agc_db", get_epoch(start), system, band, rows["gain_db"], (band > 0) & (rows["gain_db"] != -128))


def _add_rf_status(assembler: EpochAssembler, frames: Frames, get_epoch: EpochLookup) -> None:
    """As for UBX, state 1 is no indication and state 2 is a warning."""
    start, header = frames.read_headers(_RF_HEADER)
    band_start, bands = _read_sub_blocks(frames, 14, 20, _RF_BAND)
    has_interference = np.isin(start, band_start[np.isin(bands["info"] & 15, _INTERFERENCE_MODES)])
    assembler.add("jamming_state", get_epoch(start), 0, 0, 1 + has_interference)
    assembler.add("spoofing_state", get_epoch(start), 0, 0, 1 + (header["flags"] & 3 > 0))


def _add_words(assembler: EpochAssembler, epoch: Integers, rows: Any, signal: Any, words: Any) -> None:
    satellite = _SATELLITE_CODES[rows["svid"]].astype(np.uint16)
    columns = epoch.astype(np.int32), satellite, np.full(len(rows), signal, np.uint16), words
    is_kept = (rows["is_valid"] > 0) & (satellite > 0)
    assembler.add_navigation_words(NavigationWords(*(column[is_kept] for column in columns)))


def _add_lnav_words(assembler: EpochAssembler, frames: Frames, get_epoch: EpochLookup) -> None:
    start, rows = frames.read_headers(_RAW_LNAV)
    _add_words(assembler, get_epoch(start), rows, encode_signal("1C"), rows["words"] >> 6 & 0xFFFFFF)


def _add_inav_words(assembler: EpochAssembler, frames: Frames, get_epoch: EpochLookup) -> None:
    """The block omits the tail of the even half page: the odd half starts at bit 114, where RXM-SFRBX has it at 128."""
    start, rows = frames.read_headers(_RAW_INAV)
    packed, words = rows["words"], np.zeros((len(rows), 10), np.uint32)
    words[:, :4], words[:, 4:8] = packed[:, :4], packed[:, 3:7] << 18 | packed[:, 4:8] >> 14
    words[:, 3] &= 0xFFFFC000
    signal = np.where(rows["source"] & 31 == _GALILEO_E5B, encode_signal("7I"), encode_signal("1B"))
    _add_words(assembler, get_epoch(start), rows, signal, words)


_BLOCK_READERS = {
    (_PVT_GEODETIC, _PVT_CARTESIAN): _add_fixes,
    (_SAT_VISIBILITY,): _add_directions,
    (_RECEIVER_STATUS,): _add_gains,
    (_RF_STATUS,): _add_rf_status,
    (_GPS_RAW_CA, _QZS_RAW_CA): _add_lnav_words,
    (_GAL_RAW_INAV,): _add_inav_words,
}
