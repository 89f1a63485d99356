"""The pool of tracking channels: assigning them to signals, releasing them, and handing out their rows."""

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from gnssrx.core.channel import ChannelId
from gnssrx.core.tracks import COLUMNS, PILOT_COLUMNS, Rows
from gnssrx.receiver.acquisition_result import Acquisition
from gnssrx.receiver.settings import ReceiverSettings
from gnssrx.receiver.tracking.batch_state import RowBuffers
from gnssrx.receiver.tracking.cancellation import AUTOCORRELATION_LENGTH, compute_autocorrelation
from gnssrx.receiver.tracking.channel_state import CHANNEL_DTYPE, create_channel_state
from gnssrx.receiver.tracking.replica import allocate_replicas, load_replica
from gnssrx.signals.registry import get_signal
from gnssrx.signals.signal import Signal

MAX_SATELLITE_COUNT = 72  # tracked at once; all systems together show about 50
DOPPLER_MATCH_TOLERANCE_HZ = 15  # a search and a channel agree on one carrier to within this
_CANDIDATE_TIMEOUT_S = 2.0
_COAST_TIMEOUT_S = 5.0
_MERGED_PEAK_CHIPS = 0.3
_REFERENCE_DECAY_DB = 2  # per review, so that a signal that has really faded stops being suspect


class ChannelStatus(NamedTuple):
    """A channel as the acquisition schedulers see it. `start_s` is a code start, from the chunk's first sample."""

    channel_id: ChannelId
    start_s: float
    cn0_dbhz: float
    doppler_hz: float
    held_doppler_hz: float
    code_bias_chips_s: float
    locked: bool
    has_locked: bool
    unlocked_s: float
    has_constant_data: bool
    has_fallen: bool


class ChannelPool:
    """Assigns slots to channels. `take_rows` must be called at least every `max_block_s` of signal."""

    def __init__(self, settings: ReceiverSettings, rate_hz: float, max_block_s: float) -> None:
        self.signals, self._settings, self._rate_hz = settings.signals, settings, rate_hz
        self.periods_s = sorted({signal.code_period_s for signal in self.signals})
        slot_count = min(len(settings.satellites), MAX_SATELLITE_COUNT) * settings.peaks
        self.channels = np.zeros(slot_count, CHANNEL_DTYPE)
        offsets_chips = [offset for signal in self.signals for offset in settings.get_loop_taps_chips(signal)]
        self.replicas = allocate_replicas(slot_count, self.signals, [*settings.taps_chips, *offsets_chips])
        self.autocorrelations = np.zeros((slot_count, AUTOCORRELATION_LENGTH), np.float32)
        shape = slot_count, round((max_block_s + _CANDIDATE_TIMEOUT_S + 1) * 1.01 / self.periods_s[0])
        self.rows = RowBuffers(
            counts=np.zeros(slot_count, np.int64),
            time_s=np.empty(shape, np.float64),
            taps=np.empty((*shape, len(settings.taps_chips)), np.complex64),
            doppler_hz=np.empty(shape, np.float32),
            carrier_phase_cycles=np.empty(shape, np.float64),
            cn0_dbhz=np.empty(shape, np.float32),
            locked=np.empty(shape, np.bool_),
            data_prompt=np.empty(shape, np.complex64),
            replica_lead_chips=np.empty(shape, np.float32),
        )
        self._released_states: dict[ChannelId, Any] = {}  # so that a carrier phase continues after a pause
        self._released_rows: list[tuple[str, Rows]] = []
        self._candidates: dict[ChannelId, float] = {}  # by the sample at which they time out
        self._set_active({})

    def _set_active(self, active: dict[ChannelId, int]) -> None:
        self.active = dict(sorted(active.items()))
        self.active_slots = np.array(list(self.active.values()), np.int64)
        self._pair_peaks()

    def get_state(self, channel_id: ChannelId) -> Any:
        """Return the `CHANNEL_DTYPE` record of an active channel, as a view."""
        return self.channels[self.active[channel_id]]

    def needs_review(self) -> bool:
        return bool(self.channels["needs_review"][self.active_slots].any())

    def review_channels(self, first_sample: int) -> list[ChannelStatus]:
        """Return the status of each active channel, and clear the suspicions that it reports."""
        channels, slots = self.channels, self.active_slots
        starts_s = (channels["start_sample"][slots] - first_sample) / self._rate_hz
        fields = ("reported_cn0_dbhz", *ChannelStatus._fields[3:])
        statuses = list(
            map(
                ChannelStatus,
                self.active,
                starts_s.tolist(),
                *(channels[name][slots].tolist() for name in fields),
                strict=True,
            )
        )
        channels["constant_data_s"] *= ~channels["has_constant_data"]
        channels["reference_cn0_dbhz"] -= _REFERENCE_DECAY_DB * channels["has_fallen"]
        if self._settings.peaks > 1:
            self._pair_peaks()
        return statuses

    def compute_delay_chips(self, channel_id: ChannelId, acquisition: Acquisition, first_sample: int) -> float:
        """Return how much later a signal found in the chunk at `first_sample` is than the channel's replica."""
        signal = acquisition.signal
        start_s = float(self.get_state(channel_id)["start_sample"] - first_sample) / self._rate_hz
        return signal.wrap_chips(acquisition.code_phase_chips - start_s * signal.chip_rate_hz)

    def is_following(self, channel_id: ChannelId, acquisition: Acquisition, first_sample: int) -> bool:
        if channel_id not in self.active or (channel := self.get_state(channel_id))["is_false_lock"]:
            return False
        max_delay_chips = 0.5 / len(acquisition.signal.subcarrier) ** 2
        return bool(
            abs(self.compute_delay_chips(channel_id, acquisition, first_sample)) < max_delay_chips
            and abs(acquisition.doppler_hz - channel["doppler_hz"]) < DOPPLER_MATCH_TOLERANCE_HZ
        )

    def start(self, acquisition: Acquisition, first_sample: int, peak_index: int = 0) -> None:
        """Track a signal from the chunk in which it was found. A new channel's rows are held until it locks."""
        signal = acquisition.signal
        channel_id = signal.get_channel_id(acquisition.prn, peak_index)
        if self.is_following(channel_id, acquisition, first_sample):
            self.get_state(channel_id)["absent_s"] = 0  # it is on the signal already, and its history is evidence
            return
        if channel_id not in self.active and not self._activate(channel_id, signal, first_sample):
            return
        slot, settings = self.active[channel_id], self._settings
        channel = self.channels[slot]
        code_phase_chips = acquisition.code_phase_chips % signal.code_length_chips  # the kernel's buffers rely on it
        start_sample = first_sample + code_phase_chips / signal.chip_rate_hz * self._rate_hz
        coasted_cycles = channel["doppler_hz"] * (start_sample - channel["start_sample"]) / self._rate_hz
        cn0_dbhz = acquisition.cn0_dbhz - 3 * signal.has_pilot
        self.channels[slot] = create_channel_state(
            signal,
            self._rate_hz,
            spacing_chips=2 * settings.get_loop_taps_chips(signal)[2],
            pll_bandwidth_hz=settings.pll_bandwidth_hz,
            fll_bandwidth_hz=settings.fll_bandwidth_hz,
            dll_bandwidth_hz=settings.dll_bandwidth_hz,
            start_sample=start_sample,
            phase_cycles=channel["phase_cycles"] + coasted_cycles,
            doppler_hz=acquisition.doppler_hz,
            code_bias_chips_s=acquisition.code_bias_chips_s,
            cn0_dbhz=cn0_dbhz,
            reported_cn0_dbhz=acquisition.cn0_dbhz,
            dll_window_count=3 if cn0_dbhz > 40 else 8,  # a weak signal's first windows must not overrule the search
        )
        self.replicas.taps["pending"][slot] = 0

    def _activate(self, channel_id: ChannelId, signal: Signal, first_sample: int) -> bool:
        free_slots = set(range(len(self.channels))) - set(self.active.values())
        if not free_slots:
            return False
        slot, prn = min(free_slots), signal.parse_prn(channel_id.satellite)
        self.channels[slot] = self._released_states.pop(channel_id, np.zeros((), CHANNEL_DTYPE))
        loop_taps_chips, offsets_chips = self._settings.get_loop_taps_chips(signal), list(self._settings.taps_chips)
        offsets_chips += [offset for offset in loop_taps_chips if offset not in offsets_chips]
        load_replica(self.replicas, slot, signal, prn, offsets_chips)
        replica = self.replicas.states[slot]
        replica["group"] = self.periods_s.index(signal.code_period_s)
        replica["loop_taps"][: len(loop_taps_chips)] = list(map(offsets_chips.index, loop_taps_chips))
        if self._settings.peaks > 1:
            self.autocorrelations[slot] = compute_autocorrelation(signal, prn)
        deadline_sample = first_sample + _CANDIDATE_TIMEOUT_S * self._rate_hz
        self._candidates[channel_id] = deadline_sample
        self._set_active(self.active | {channel_id: slot})
        return True

    def _pair_peaks(self) -> None:
        """Link the two channels of a satellite, so that the kernel cancels each signal from the other's taps."""
        states, channels = self.replicas.states, self.channels
        states["other_slot"], states["is_weaker"] = -1, False
        for channel_id, second in self.active.items():
            if channel_id.peak_index and (first := self.active.get(channel_id._replace(peak_index=0))) is not None:
                slots = [second, first]
                states["other_slot"][slots] = first, second
                amplitudes = channels["prompt_amplitude"][slots] * channels["locked"][slots]
                states["is_weaker"][slots[amplitudes.argmin()]] = True

    def mark_false_lock(self, channel_id: ChannelId) -> None:
        """The channel coasts, unlocked, until a search starts it again."""
        channel = self.get_state(channel_id)
        channel["is_false_lock"], channel["locked"], channel["is_present"], channel["lock_score"] = (
            True,
            False,
            False,
            0,
        )

    def release(self, channel_id: ChannelId) -> None:
        """Stop a channel. If it has never locked, its rows are dropped."""
        self._confirm_candidates()
        if self._candidates.pop(channel_id, None) is None:
            self._released_rows.append((channel_id.name, self._copy_rows(channel_id)))
        self._released_states[channel_id] = self.get_state(channel_id).copy()
        self.rows.counts[self.active[channel_id]] = 0
        self._set_active({each: slot for each, slot in self.active.items() if each != channel_id})

    def release_expired_channels(self, first_sample: int) -> None:
        """Stop candidates that have not locked in time, and channels that have coasted for long enough."""
        self._confirm_candidates()
        is_absent = (self.channels["absent_s"][self.active_slots] > _COAST_TIMEOUT_S).tolist()
        for channel_id, absent in zip(self.active, is_absent, strict=True):
            if absent or first_sample >= self._candidates.get(channel_id, math.inf) or self._has_merged(channel_id):
                self.release(channel_id)

    def _has_merged(self, channel_id: ChannelId) -> bool:
        """Whether the channel is a second peak's, and now follows the same signal as the first."""
        if not channel_id.peak_index or (first_id := channel_id._replace(peak_index=0)) not in self.active:
            return False
        first, second, signal = self.get_state(first_id), self.get_state(channel_id), get_signal(channel_id.satellite)
        delay_chips = signal.wrap_chips(
            (second["start_sample"] - first["start_sample"]) / self._rate_hz * signal.chip_rate_hz
        )
        doppler_offset_hz = second["doppler_hz"] - first["doppler_hz"]
        return bool(abs(delay_chips) < _MERGED_PEAK_CHIPS and abs(doppler_offset_hz) < DOPPLER_MATCH_TOLERANCE_HZ)

    def _confirm_candidates(self) -> None:
        self._candidates = {
            each: deadline for each, deadline in self._candidates.items() if not self.get_state(each)["has_locked"]
        }

    def _copy_rows(self, channel_id: ChannelId, *extra_columns: str) -> Rows:
        slot, columns = (
            self.active[channel_id],
            PILOT_COLUMNS if get_signal(channel_id.satellite).has_pilot else COLUMNS,
        )
        return {
            name: getattr(self.rows, name)[slot, : self.rows.counts[slot]].copy() for name in columns + extra_columns
        }

    def peek_rows(self) -> dict[ChannelId, Rows]:
        """Return the unread rows of every active channel, locked or not."""
        return {channel_id: self._copy_rows(channel_id, "replica_lead_chips") for channel_id in self.active}

    def take_rows(self) -> dict[str, Rows]:
        """Return the rows since the last call by channel name, except for those of candidates."""
        self._confirm_candidates()
        parts, self._released_rows = self._released_rows, []
        for channel_id, slot in self.active.items():
            if channel_id not in self._candidates:
                parts.append((channel_id.name, self._copy_rows(channel_id)))
                self.rows.counts[slot] = 0
        taken: dict[str, Rows] = {}
        for name, rows in sorted(parts, key=operator.itemgetter(0)):
            if earlier := taken.get(name):
                taken[name] = {column: np.concatenate([earlier[column], rows[column]]) for column in rows}
            elif len(rows["time_s"]):
                taken[name] = rows
        return taken
