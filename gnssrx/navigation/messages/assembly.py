"""Assembly of decoded subframes, pages and strings into ephemerides and corrections, from tracks or from logs."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gnssrx.core.tracks import Event
from gnssrx.navigation.ephemeris import Ephemeris, EphemerisRecord, NavigationData
from gnssrx.navigation.gps_time import WEEK_S, Floats
from gnssrx.navigation.messages import beidou, glonass, inav, lnav
from gnssrx.navigation.messages.bit_fields import Words
from gnssrx.navigation.systems import Names, group_rows_by_satellite, is_beidou_geo

EPHEMERIS_CHANGE = "ephemeris changed"

_FRAME_S = 30


class ReceivedFrame(NamedTuple):
    """The `words` of one subframe, page or string, received at `time_s`. `near_gps_s` is within hours of that."""

    satellite: str
    time_s: float
    near_gps_s: float
    words: Words
    peak_index: int = 0


class MessageParser(NamedTuple):
    """The functions of one message module, and the number of frames that make up an ephemeris.

    Without an issue of data in each of them, they are combined only if they were received in order within 30 s.
    """

    part_count: int
    identify_ephemeris_part: Callable[[Words], tuple[int, Any] | None]
    decode_ephemeris: Callable[[str, Sequence[Words], float], EphemerisRecord | None]
    decode_corrections: Callable[[Words, int], dict[str, Any]] | None = None
    check_frames: Callable[[NDArray[np.uint32]], NDArray[np.bool_]] | None = None
    has_issue_of_data: bool = True


MESSAGE_PARSERS = {
    "G": MessageParser(3, lnav.identify_ephemeris_part, lnav.decode_ephemeris, lnav.decode_corrections),
    "J": MessageParser(3, lnav.identify_ephemeris_part, lnav.decode_ephemeris),  # its ionosphere model is regional
    "E": MessageParser(
        5, inav.identify_ephemeris_part, inav.decode_ephemeris, inav.decode_corrections, inav.check_pages
    ),
    "C": MessageParser(3, beidou.identify_d1_part, beidou.decode_ephemeris, None, beidou.check_subframes, False),
    "R": MessageParser(
        4, glonass.identify_ephemeris_part, glonass.decode_ephemeris, None, glonass.check_strings, False
    ),
}
_BEIDOU_GEO_PARSER = MESSAGE_PARSERS["C"]._replace(part_count=10, identify_ephemeris_part=beidou.identify_d2_part)


@functools.cache
def _get_parser(satellite: str) -> MessageParser:
    return _BEIDOU_GEO_PARSER if is_beidou_geo(satellite) else MESSAGE_PARSERS[satellite[0]]


class _Part(NamedTuple):
    content: Any
    first_received_s: float
    latest_frame: ReceivedFrame


class _DecodedEphemeris(NamedTuple):
    record: EphemerisRecord
    first_part_s: float
    last_part_s: float


class MessageDecoder:
    """Holds the ephemerides that each channel has broadcast, and the first valid value of each correction."""

    def __init__(self) -> None:
        self.events: list[Event] = []
        self._corrections: dict[str, tuple[Any, float]] = {}
        self._parts: dict[tuple[str, int], dict[int, _Part]] = {}
        self._complete_channels: set[tuple[str, int]] = set()
        self._ephemerides: dict[tuple[str, int], list[_DecodedEphemeris]] = {}

    def process_frames(self, frames: Iterable[ReceivedFrame]) -> None:
        """Decode `frames`, which have passed their integrity check and are in order of time."""
        for frame in frames:
            parser = _get_parser(frame.satellite)
            if parser.decode_corrections:
                for name, value in parser.decode_corrections(frame.words, int(frame.near_gps_s // WEEK_S)).items():
                    self._corrections.setdefault(name, (value, frame.time_s))
            if part := parser.identify_ephemeris_part(frame.words):
                self._add_part(parser, frame, *part)

    def _add_part(self, parser: MessageParser, frame: ReceivedFrame, part_index: int, content: Any) -> None:
        channel = frame.satellite, frame.peak_index
        parts = self._parts.setdefault(channel, {})
        if part_index in parts and parts[part_index].content != content:
            parts.clear()  # a spoofer can change the content and keep the IODE, so old and new parts are never mixed
            self._complete_channels.discard(channel)
        if channel in self._complete_channels:
            return
        parts[part_index] = parts.get(part_index, _Part(content, frame.time_s, frame))._replace(latest_frame=frame)
        if len(parts) < parser.part_count:
            return
        frames = [parts[index].latest_frame for index in range(parser.part_count)]
        times_s = [part.time_s for part in frames]
        if not (parser.has_issue_of_data or (times_s == sorted(times_s) and times_s[-1] - times_s[0] < _FRAME_S)):
            return
        self._complete_channels.add(channel)
        record = parser.decode_ephemeris(frame.satellite, [part.words for part in frames], frames[0].near_gps_s)
        if not (record and record.is_plausible):
            return
        history = self._ephemerides.setdefault(channel, [])
        first_part_s = min(part.first_received_s for part in parts.values())
        if history:
            if _remove_transmit_time(previous := history[-1].record) == _remove_transmit_time(record):
                return
            if isinstance(previous, Ephemeris) and isinstance(record, Ephemeris):
                change = f"{EPHEMERIS_CHANGE} from IODE {previous.iode} to {record.iode}"
                self.events.append(Event(first_part_s, change, frame.satellite))
        history.append(_DecodedEphemeris(record, first_part_s, frame.time_s))

    def discard_before(self, time_s: float) -> None:
        """Drop the events, and the ephemerides that were superseded before `time_s`."""
        self.events = []
        for history in self._ephemerides.values():
            while len(history) > 1 and history[1].last_part_s < time_s:
                del history[0]

    def add_ephemerides(self, navigation: NavigationData) -> None:
        """Append every decoded ephemeris to `navigation`."""
        for history in self._ephemerides.values():
            for decoded in history:
                navigation.add_record(decoded.record)

    def add_corrections(self, navigation: NavigationData, *, causal: bool) -> None:
        """Set the decoded corrections in `navigation`. If `causal`, keep its own, and note when each was received."""
        for name, (value, time_s) in self._corrections.items():
            if not causal:
                setattr(navigation, name, value)
            elif getattr(navigation, name) is None:
                setattr(navigation, name, value)
                navigation.received_s[name] = time_s

    def find_ephemeris_index(
        self,
        navigation: NavigationData,
        satellite: Names,
        peak_index: NDArray[np.intp],
        time_s: Floats,
        *,
        causal: bool,
    ) -> NDArray[np.intp]:
        """Return the index in `navigation.records` of the ephemeris that each row's channel was broadcasting, or -1.

        Args:
            navigation: The result of `add_ephemerides`.
            satellite, peak_index, time_s: The channel and the time of each row.
            causal: Use an ephemeris only from its last part on. Otherwise it is used from its first part on, and a
                channel's first ephemeris is also used before that.
        """
        index_by_id = {id(record): index for index, record in enumerate(navigation.records)}
        selected = np.full(len(time_s), -1)
        rows_by_satellite = group_rows_by_satellite(satellite) if self._ephemerides else {}
        for (name, channel_peak_index), history in self._ephemerides.items():
            if (rows := rows_by_satellite.get(name)) is None:
                continue
            rows = rows[peak_index[rows] == channel_peak_index]
            indices = [index_by_id[id(decoded.record)] for decoded in history]
            starts_s = [decoded.last_part_s if causal else decoded.first_part_s for decoded in history]
            started_count = np.searchsorted(starts_s, time_s[rows], side="right")
            selected[rows] = np.array([-1 if causal else indices[0], *indices])[started_count]
        return selected


def _remove_transmit_time(record: EphemerisRecord) -> EphemerisRecord:
    return record._replace(transmitted_s=0) if isinstance(record, Ephemeris) else record._replace(transmitted_gps_s=0)
