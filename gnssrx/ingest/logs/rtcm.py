"""RTCM 3 streams: the time of observation messages, their values, and ephemerides."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import Any

import numpy as np

from gnssrx.core.constants import SPEED_OF_LIGHT_M_S
from gnssrx.ingest.logs.decoded_ephemerides import wrap_record
from gnssrx.ingest.logs.decoder import WeekTags
from gnssrx.ingest.logs.epochs import EpochAssembler, EpochLookup
from gnssrx.ingest.logs.frames import Frames
from gnssrx.ingest.logs.record import RAW_MEASUREMENTS, Integers
from gnssrx.ingest.logs.rtcm_ephemerides import GLONASS_EPHEMERIS, MOSCOW_OFFSET_S, RtcmNavigationMessage
from gnssrx.ingest.logs.rtcm_observations import OBSERVATION_SYSTEMS, Cells, decode_observations, read_bits
from gnssrx.ingest.logs.signal_codes import get_carrier_hz
from gnssrx.ingest.logs.skipped_input import SkippedInput
from gnssrx.ingest.logs.slips import HALF_CYCLE, SLIP, ChannelHistory
from gnssrx.navigation.ephemeris import NavigationData
from gnssrx.navigation.gps_time import DAY_S, WEEK_S, Floats, convert_datetime_to_gps_s, get_leap_seconds

_NAVIGATION_TYPES = (1013, 1019, 1020, 1042, 1044, 1045, 1046)
_DAY_MS, _WEEK_MS, _BEIDOU_LAG_MS = DAY_S * 1000, WEEK_S * 1000, 14_000
_MAX_LEAP_MS = 60_000
_MAX_UNTIMED_GLONASS_MESSAGES = 3
_LAST_LEGACY_TYPE, _ROLLOVER_CYCLES = 1012, 1500
_RANK = 50  # After UBX, whose C/N0 covers every system, and before NMEA.


class RtcmDecoder:
    """Observations give a time of week, or for GLONASS a UTC time of day. The week comes from ephemeris messages.

    GPS time minus UTC is learnt from consecutive messages of one epoch, so it is right across a leap second and
    without a date. GLONASS messages before that are skipped, and after three the leap-second table is used.
    """

    def __init__(self, assembler: EpochAssembler) -> None:
        self._assembler = assembler
        self._gps_s, self._has_own_date = assembler.options.reference_gps_s, False
        self._tow_ms: int | None = None
        self._leap_ms: int | None = None
        self._leap_candidate_ms: int | None = None
        self._unfinished: tuple[bool, int] | None = None
        """Whether the previous message was of GLONASS, and its time, if it announced more of its epoch."""
        self._glonass_message_count = 0
        self._latest_payloads: dict[bytes, bytes] = {}
        self._undated_messages: dict[bytes, RtcmNavigationMessage] = {}
        self._navigation: list[tuple[int, NavigationData]] = []
        self._channels = np.full(256, np.nan)
        self._timed_starts = np.empty(0, np.int64)
        self._lock_histories: dict[int, ChannelHistory] = defaultdict(ChannelHistory)
        self._phase_histories: dict[int, dict[int, tuple[float, int]]] = defaultdict(dict)
        self.unidentified = SkippedInput(assembler.source, "RTCM value(s) of an unknown signal", "byte")

    def read_time_tags(self, frames: Frames, stream_offset: int) -> WeekTags:
        frames = frames.select_type(*OBSERVATION_SYSTEMS, *_NAVIGATION_TYPES)
        frames = frames.take(frames.length >= 7)
        tags = []
        columns = frames.start, frames.length, frames.message_type, read_bits(frames, 8 * frames.start + 24, 31)
        for start, length, message_type, time_field in zip(*(column.tolist() for column in columns), strict=True):
            if message_type in _NAVIGATION_TYPES:
                self._read_navigation(start, message_type, frames.data[start : start + length].tobytes())
            elif (tow_ms := self._read_tow_ms(message_type, time_field)) is not None:
                week = 0
                if self._gps_s is not None:
                    week = round((self._gps_s - tow_ms / 1000) / WEEK_S)
                    self._gps_s = week * WEEK_S + tow_ms / 1000
                tags.append((start, tow_ms * 1_000_000, week))
        self._timed_starts, tow_ns, weeks = np.array(tags, np.int64).reshape(-1, 3).T
        return WeekTags(self._timed_starts, tow_ns, weeks, np.ones(len(tags), bool))

    def _read_tow_ms(self, message_type: int, time_field: int) -> int | None:
        """`time_field` holds the epoch time and the flag that more messages of the epoch follow."""
        system = OBSERVATION_SYSTEMS[message_type]
        time_field >>= 3 if message_type in (1010, 1012) else 0
        time_ms, is_glonass = time_field >> 1, system == "R"
        day = time_ms >> 27 if message_type > _LAST_LEGACY_TYPE else 7  # 7 means unknown.
        if is_glonass:
            time_ms = (time_ms & (1 << 27) - 1) - MOSCOW_OFFSET_S * 1000
        elif time_ms >= _WEEK_MS:
            return None
        else:
            # Receivers older than RTCM 3.2 stamp BeiDou messages with the GPS time of the rest of their epoch.
            is_beidou_time = system == "C" and not (self._unfinished and time_ms == self._tow_ms)
            time_ms = self._tow_ms = (time_ms + _BEIDOU_LAG_MS * is_beidou_time) % _WEEK_MS
        self._learn_leap_seconds(is_glonass, time_ms)
        self._unfinished = (is_glonass, time_ms) if time_field & 1 else None
        if not is_glonass:
            return time_ms
        if self._leap_ms is None:
            return None
        time_ms += self._leap_ms
        if self._tow_ms is None:
            self._tow_ms = round((self._gps_s or 0) * 1000) if day == 7 else day * _DAY_MS + time_ms
        self._tow_ms = (self._tow_ms + round(math.remainder(time_ms - self._tow_ms, _DAY_MS))) % _WEEK_MS
        return self._tow_ms

    def _learn_leap_seconds(self, is_glonass: bool, time_ms: int) -> None:
        self._glonass_message_count += is_glonass
        if self._unfinished and self._unfinished[0] != is_glonass:
            leap_ms = (self._unfinished[1] - time_ms) * (1 if is_glonass else -1) % _DAY_MS
            if leap_ms < _MAX_LEAP_MS and leap_ms % 1000 == 0:
                # Lost messages can join two epochs, so a change must occur twice.
                self._leap_ms = (
                    leap_ms if self._leap_ms is None or leap_ms == self._leap_candidate_ms else self._leap_ms
                )
                self._leap_candidate_ms = leap_ms
        elif self._leap_ms is None and self._glonass_message_count > _MAX_UNTIMED_GLONASS_MESSAGES:
            self._leap_ms = 1000 * int(get_leap_seconds(self._gps_s or convert_datetime_to_gps_s(datetime.now(UTC))))

    def _read_navigation(self, start: int, message_type: int, payload: bytes) -> None:
        """Stations repeat each ephemeris, so one that equals its satellite's previous message is not parsed."""
        # GLONASS messages also hold the frame time, in bytes 3 and 4.
        content = payload[:3] + payload[5:] if message_type == GLONASS_EPHEMERIS else payload
        key = payload[:2] + bytes([payload[2] >> 6 if message_type != 1044 else 0])
        if self._latest_payloads.get(key) == content:
            return
        with contextlib.suppress(ValueError):
            message = RtcmNavigationMessage(message_type, payload)
            if not self._has_own_date and (gps_s := message.estimate_gps_s(self._gps_s)) is not None:
                self._has_own_date = True
                self._gps_s = (
                    gps_s if self._tow_ms is None else gps_s + math.remainder(self._tow_ms / 1000 - gps_s, WEEK_S)
                )
            self._latest_payloads[key], self._undated_messages[key] = content, message
        # An ephemeris cannot be built before the week is known.
        while self._gps_s is not None and self._undated_messages:
            with contextlib.suppress(ValueError):
                if record := self._undated_messages.popitem()[1].build_record(self._gps_s):
                    self._navigation.append((start, wrap_record(record)))

    def add_values(self, frames: Frames, stream_offset: int, get_epoch: EpochLookup) -> None:
        for start, navigation in self._navigation:
            self._assembler.add_navigation(int(get_epoch(np.array([start]))[0]), navigation)
        self._navigation = []
        timed = frames.take(np.isin(frames.start, self._timed_starts))
        cells_by_type = {
            message_type: decode_observations(timed.select_type(message_type), message_type)
            for message_type in np.unique(timed.message_type).tolist()
        }
        get_channels = self._update_channels(frames.select_type(GLONASS_EPHEMERIS), cells_by_type.values())
        for message_type, cells in cells_by_type.items():
            is_glonass = cells.satellite >> 8 == ord("R")
            channel = np.where(is_glonass, get_channels(cells.satellite & 255, cells.start), np.nan)
            is_identified = (cells.signal > 0) & (cells.satellite & 255 > 0)
            self.unidentified.add(stream_offset + cells.start[~is_identified])
            values = {"cn0_dbhz": np.where(cells.cn0_dbhz > 0, cells.cn0_dbhz, np.nan)}
            if self._assembler.options.is_requested(*RAW_MEASUREMENTS):
                values |= self._compute_raw_measurements(message_type, cells, channel)
            # Of several messages for one signal, the one with the finest resolution is kept.
            priority = -(message_type % 10) if message_type > _LAST_LEGACY_TYPE else message_type in (1002, 1010)
            codes = get_epoch(cells.start), cells.satellite, cells.signal
            for observable, value in values.items():
                self._assembler.add(observable, *codes, value, is_identified, _RANK, priority)

    def _compute_raw_measurements(self, message_type: int, cells: Cells, channel: Floats) -> dict[str, Floats]:
        cycles_per_m = get_carrier_hz(cells.satellite, cells.signal, channel) / SPEED_OF_LIGHT_M_S
        phase_cycles, indicator = cells.phase_range_m * cycles_per_m, np.zeros(len(channel))
        rows = np.flatnonzero(~np.isnan(phase_cycles))
        history = self._lock_histories[message_type]
        has_slipped = history.find_lock_resets(cells.satellite[rows], cells.signal[rows], cells.lock_indicator[rows])
        indicator[rows] = SLIP * has_slipped + HALF_CYCLE * cells.has_half_cycle[rows]
        if message_type <= _LAST_LEGACY_TYPE:
            offset_cycles = (cells.phase_range_m - cells.rough_range_m)[rows] * cycles_per_m[rows]
            channels = cells.satellite[rows] << 16 | cells.signal[rows]
            phase_cycles[rows] += self._count_rollover_cycles(message_type, channels, offset_cycles, has_slipped)
        return {
            "pseudorange_m": cells.pseudorange_m,
            "carrier_phase_cycles": phase_cycles,
            "doppler_hz": -cells.range_rate_m_s * cycles_per_m,
            "loss_of_lock": np.where(indicator > 0, indicator, np.nan),
            "frequency_channel": channel,
        }

    def _update_channels(self, ephemerides: Frames, parts: Iterable[Cells]) -> Callable[[Integers, Any], Floats]:
        """Return a lookup of the latest frequency channel of a GLONASS slot at an offset. MSM4 and MSM6 lack it."""
        ephemerides = ephemerides.take(ephemerides.length >= 3)
        slot, field = np.divmod(read_bits(ephemerides, 8 * ephemerides.start + 12, 11), 32)
        columns = [(np.arange(256), np.zeros(256, np.int64), self._channels), (slot, ephemerides.start, field - 7.0)]
        for cells in parts:
            rows = ~np.isnan(cells.frequency_channel)
            columns.append((cells.satellite[rows] & 255, cells.start[rows], cells.frequency_channel[rows]))
        slots, starts, channels = map(np.concatenate, zip(*columns, strict=True))
        order = np.argsort(slots << 32 | starts, kind="stable")
        keys, channels = (slots << 32 | starts)[order], channels[order]

        def get_channels(slot: Integers, start: Any) -> Floats:
            return np.asarray(channels[np.searchsorted(keys, slot << 32 | start, side="right") - 1])

        self._channels = get_channels(np.arange(256), (1 << 32) - 1)
        return get_channels

    def _count_rollover_cycles(
        self, message_type: int, channels: Integers, offset_cycles: Floats, has_slipped: Any
    ) -> list[int]:
        """Legacy messages keep phase minus code within its field by steps of 1500 cycles, which this undoes."""
        history, corrections = self._phase_histories[message_type], []
        for channel, cycles, is_reset in zip(channels.tolist(), offset_cycles.tolist(), has_slipped, strict=True):
            previous_cycles, correction = (cycles, 0) if is_reset else history.get(channel, (cycles, 0))
            correction += _ROLLOVER_CYCLES * round((previous_cycles - cycles) / _ROLLOVER_CYCLES)
            history[channel] = cycles, correction
            corrections.append(correction)
        return corrections
