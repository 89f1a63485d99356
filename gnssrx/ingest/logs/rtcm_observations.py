"""RTCM 3 observation messages, decoded for many frames at once: MSM4 to MSM7, and 1002, 1004, 1010 and 1012."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.constants import SPEED_OF_LIGHT_M_S
from gnssrx.ingest.logs.frames import Frames, expand_groups
from gnssrx.ingest.logs.record import Integers, encode_satellite, encode_signal
from gnssrx.navigation.gps_time import Floats

_LIGHT_MILLISECOND_M = SPEED_OF_LIGHT_M_S / 1000
_MSM_SYSTEMS = {107: "G", 108: "R", 109: "E", 110: "S", 111: "J", 112: "C", 113: "I"}
_LEGACY_SYSTEMS = {1002: "G", 1004: "G", 1010: "R", 1012: "R"}
OBSERVATION_SYSTEMS = _LEGACY_SYSTEMS | {
    10 * prefix + level: system for prefix, system in _MSM_SYSTEMS.items() for level in range(4, 8)
}
"""The system of each message type that is decoded."""
_SIGNAL_MAP_NAMES = {"G": "GPS", "R": "GLONASS", "E": "GALILEO", "S": "SBAS", "J": "QZSS", "C": "BEIDOU", "I": "IRNSS"}
_SATELLITE_MASK_BIT, _CELL_MASK_BIT, _MAX_CELL_COUNT = 73, 169, 64
_CHANNEL_OFFSET, _MAX_CHANNEL_FIELD = 7, 13
_FIRST_SBAS_NUMBER = 20


class Cells(NamedTuple):
    """One entry per satellite and signal of a message, NaN where invalid. `start` is the offset of the payload."""

    start: Integers
    satellite: Integers
    signal: Integers
    pseudorange_m: Floats
    phase_range_m: Floats
    range_rate_m_s: Floats
    cn0_dbhz: Floats
    lock_indicator: Integers
    has_half_cycle: NDArray[np.bool_]
    frequency_channel: Floats
    rough_range_m: Floats
    """The range to which the message's other fields are offsets."""


def read_bits(frames: Frames, bit_offset: Any, width: int) -> Integers:
    """Return the unsigned big-endian fields of up to 56 bits at these bit offsets in `frames.data`."""
    words = frames.read_records(bit_offset >> 3, np.dtype(">u8")).astype(np.uint64)
    return np.asarray((words << (bit_offset & 7).astype(np.uint64)) >> np.uint64(64 - width)).astype(np.int64)


def _convert_signed(field: Integers, width: int) -> Floats:
    """Two's complement, where the most negative value marks an invalid field."""
    half = 1 << width - 1
    return np.where(field == half, np.nan, (field ^ half) - half)


@functools.cache
def _get_signal_codes(system: str) -> Integers:
    from pyrtcm import rtcmtables

    names = getattr(rtcmtables, f"{_SIGNAL_MAP_NAMES[system]}_SIG_MAP")
    return np.array([encode_signal(names[number][1]) if number in names else 0 for number in range(1, 33)])


def _read_mask(frames: Frames, bit_offset: Integers, word_count: int) -> NDArray[np.uint8]:
    words = np.column_stack([read_bits(frames, bit_offset + 32 * index, 32) for index in range(word_count)])
    return np.unpackbits(words.astype(">u4").view(np.uint8), axis=1)


def decode_observations(frames: Frames, message_type: int) -> Cells:
    """Decode `frames`, which all have `message_type`. A frame that is shorter than its header claims is ignored."""
    return (
        _decode_legacy(frames, message_type) if message_type in _LEGACY_SYSTEMS else _decode_msm(frames, message_type)
    )


def _decode_msm(frames: Frames, message_type: int) -> Cells:
    system, has_rates, is_extended = OBSERVATION_SYSTEMS[message_type], message_type % 2 == 1, message_type % 10 >= 6
    satellite_widths = (8, 4, 10, 14) if has_rates else (8, 10)
    cell_widths = ((20, 24, 10, 1, 10) if is_extended else (15, 22, 4, 1, 6)) + ((15,) if has_rates else ())
    frames = frames.take(8 * frames.length > _CELL_MASK_BIT)
    masks = _read_mask(frames, 8 * frames.start + _SATELLITE_MASK_BIT, 3)
    satellite_count, signal_count = (mask.sum(axis=1, dtype=np.int64) for mask in (masks[:, :64], masks[:, 64:]))
    mask_width = satellite_count * signal_count
    cell_mask = _read_mask(frames, 8 * frames.start + _CELL_MASK_BIT, 2) & (np.arange(64) < mask_width[:, None])
    cell_count = cell_mask.sum(axis=1, dtype=np.int64)
    satellite_bit = _CELL_MASK_BIT + mask_width
    cell_bit = satellite_bit + satellite_count * sum(satellite_widths)
    is_whole = (mask_width <= _MAX_CELL_COUNT) & (cell_bit + cell_count * sum(cell_widths) <= 8 * frames.length)
    frame, cell_index = expand_groups(cell_count * is_whole)
    satellite_index, signal_index = np.divmod(np.nonzero(cell_mask[is_whole])[1], signal_count[frame])
    # A stable sort lists the positions of the set bits first.
    satellite_number = np.argsort(1 - masks[:, :64], axis=1, kind="stable")[frame, satellite_index]
    signal_number = np.argsort(1 - masks[:, 64:], axis=1, kind="stable")[frame, signal_index]

    def read_fields(first_bit: Integers, count: Integers, index: Integers, widths: tuple[int, ...]) -> list[Integers]:
        """Each field is stored for all satellites, or all cells, before the next."""
        base, count = (8 * frames.start + first_bit)[frame], count[frame]
        return [
            read_bits(frames, base + count * sum(widths[:k]) + index * width, width) for k, width in enumerate(widths)
        ]

    satellite_fields = read_fields(satellite_bit, satellite_count, satellite_index, satellite_widths)
    fine_range, fine_phase, lock, half_cycle, cn0, *fine_rate = read_fields(
        cell_bit, cell_count, cell_index, cell_widths
    )
    whole_ms, fraction = satellite_fields[0], satellite_fields[2 if has_rates else 1]
    rough_ms = np.where(whole_ms == 255, np.nan, whole_ms + fraction / 1024)
    range_ms = rough_ms + _convert_signed(fine_range, cell_widths[0]) * 2.0 ** (-29 if is_extended else -24)
    phase_ms = rough_ms + _convert_signed(fine_phase, cell_widths[1]) * 2.0 ** (-31 if is_extended else -29)
    rate_m_s = channel = np.full(len(frame), np.nan)
    if has_rates:
        rate_m_s = _convert_signed(satellite_fields[3], 14) + _convert_signed(fine_rate[0], 15) * 1e-4
        channel = _convert_channel(satellite_fields[1]) if system == "R" else channel
    return Cells(
        frames.start[frame], encode_satellite(system) + satellite_number + (_FIRST_SBAS_NUMBER if system == "S" else 1),
        _get_signal_codes(system)[signal_number], range_ms * _LIGHT_MILLISECOND_M, phase_ms * _LIGHT_MILLISECOND_M,
        rate_m_s, cn0 / (16 if is_extended else 1), lock, half_cycle > 0, channel, rough_ms * _LIGHT_MILLISECOND_M,
    )  # fmt: skip


def _convert_channel(field: Integers) -> Floats:
    return np.where(field <= _MAX_CHANNEL_FIELD, field - _CHANNEL_OFFSET, np.nan)


def _decode_legacy(frames: Frames, message_type: int) -> Cells:
    is_glonass, has_l2 = _LEGACY_SYSTEMS[message_type] == "R", message_type in (1004, 1012)
    header_bits, count_bit = (61, 52) if is_glonass else (64, 55)
    widths = ((6, 1, 5, 25, 20, 7, 7, 8) if is_glonass else (6, 1, 0, 24, 20, 7, 8, 8)) + (
        (2, 14, 20, 7, 8) if has_l2 else ()
    )
    frames = frames.take(8 * frames.length >= header_bits)
    count = read_bits(frames, 8 * frames.start + count_bit, 5)
    frame, index = expand_groups(count * (header_bits + count * sum(widths) <= 8 * frames.length))
    base = 8 * frames.start[frame] + header_bits + index * sum(widths)
    fields = [read_bits(frames, base + sum(widths[:k]), width) if width else 0 * base for k, width in enumerate(widths)]
    number, code, channel, range_field, phase, lock, ambiguity, cn0 = fields[:8]
    is_sbas = number >= 40
    satellite = np.where(is_sbas, encode_satellite("S") - 20, encode_satellite(_LEGACY_SYSTEMS[message_type])) + number
    range_m = range_field * 0.02 + ambiguity * _LIGHT_MILLISECOND_M * (2 if is_glonass else 1)
    unknown = np.full(len(frame), np.nan)
    l1 = Cells(
        frames.start[frame], satellite, np.where(code, encode_signal("1P"), encode_signal("1C")), range_m,
        range_m + _convert_signed(phase, 20) * 5e-4, unknown, cn0 / 4, lock, np.zeros(len(frame), bool),
        np.where(is_sbas, np.nan, _convert_channel(channel)) if is_glonass else unknown, range_m,
    )  # fmt: skip
    if not has_l2:
        return l1
    code, range_field, phase, lock, cn0 = fields[8:]
    codes = np.array(
        [encode_signal(name) for name in (("2C", "2P", "", "") if is_glonass else ("2X", "2P", "2D", "2W"))]
    )
    l2 = l1._replace(
        signal=codes[code], pseudorange_m=range_m + _convert_signed(range_field, 14) * 0.02,
        phase_range_m=range_m + _convert_signed(phase, 20) * 5e-4, cn0_dbhz=cn0 / 4, lock_indicator=lock,
    )  # fmt: skip
    columns: list[Any] = [np.concatenate([first, second[~is_sbas]]) for first, second in zip(l1, l2, strict=True)]
    return Cells(*columns)
