"""The parser of a receiver's output port, which may interleave UBX, SBF, RTCM 3 and NMEA."""

import logging
import re
from typing import TYPE_CHECKING

import numpy as np

from gnssrx.core.errors import GnssrxError
from gnssrx.ingest.logs import ubx
from gnssrx.ingest.logs.decoder import NO_OFFSET, FrameDecoder, WeekTags
from gnssrx.ingest.logs.epochs import CyclicClock, EpochAssembler, EpochLookup, TimeStep, build_epoch_lookup
from gnssrx.ingest.logs.frames import Frames, FrameScan, Protocol, expand_groups, scan_frames
from gnssrx.ingest.logs.options import LogOptions
from gnssrx.ingest.logs.skipped_input import SkippedInput
from gnssrx.ingest.logs.ubx_time import RXM_RAW, RXM_RAWX
from gnssrx.navigation.gps_time import SECOND_NS, UNKNOWN_NS, WEEK_NS

if TYPE_CHECKING:
    from gnssrx.ingest.logs.nmea import NmeaDecoder

_MAX_REORDER_NS = 2 * SECOND_NS
_RAW_MESSAGE_TYPES = {Protocol.UBX: (RXM_RAW, RXM_RAWX), Protocol.SBF: (4027,)}
_TEXT = re.compile(rb"[\t\n\r -~]*")
# Bytes between frames that indicate a damaged frame, as opposed to comments and time stamps.
_IS_DAMAGE = np.ones(256, bool)
_IS_DAMAGE[[*b"\t\n\r", *range(32, 127)]] = False
_IS_DAMAGE[list(b"$*")] = True


def is_receiver_stream(head: bytes) -> bool:
    """Raw samples hold a valid frame by chance about once in 4 GB, so this requires two, or one that follows text."""
    scan = scan_frames(head)
    count = sum(map(len, scan.frames.values()))
    prefix_bytes = int(scan.gap_end[0]) if 0 in scan.gap_start[:1] else 0
    return count > 1 or (count == 1 and bool(_TEXT.fullmatch(head, 0, prefix_bytes)))


def _create_decoder(protocol: Protocol, assembler: EpochAssembler) -> FrameDecoder:
    """The RTCM and SBF decoders are imported on first use, because their libraries are slow to import."""
    if protocol == Protocol.RTCM:
        from gnssrx.ingest.logs.rtcm import RtcmDecoder

        return RtcmDecoder(assembler)
    if protocol == Protocol.SBF:
        from gnssrx.ingest.logs.sbf import SbfDecoder

        return SbfDecoder(assembler)
    return ubx.UbxDecoder(assembler)


class ReceiverStreamParser:
    """Binary time tags define the epochs. NMEA times do so only while there are none."""

    def __init__(self, source: str, options: LogOptions) -> None:
        self.assembler = EpochAssembler(source, options, allows_reordering=True)
        self._decoders: dict[Protocol, FrameDecoder] = {}
        self._first_raw_offset = self._first_checksum_offset = NO_OFFSET
        self._nmea: NmeaDecoder | None = None
        self._clock = CyclicClock(WEEK_NS, _MAX_REORDER_NS, allows_long_gaps=True)
        self._last_tag = np.full((3, 1), -1)
        self._untimed_types: set[int] | None = set()
        self._has_counted_epochs = False
        self._stream_offset = 0
        self._protocols: set[Protocol] = set()
        self._skipped = SkippedInput(source, "bytes outside valid frames", "byte")
        self._truncated = SkippedInput(source, "NMEA sentence(s) without a checksum", "byte")
        self._has_damage = False

    def parse_buffer(self, data: bytes, is_final: bool) -> int:
        scan = scan_frames(data, is_final=is_final)
        self._count_skipped_bytes(data, scan)
        self._protocols.update(scan.frames)
        binary = self._select_binary_frames(scan)
        self._decoders |= {key: _create_decoder(key, self.assembler) for key in binary if key not in self._decoders}
        week_tags = [self._decoders[key].read_time_tags(frames, self._stream_offset) for key, frames in binary.items()]
        tags = self._compute_steps(week_tags) if week_tags else []
        sentences = None
        if Protocol.NMEA in scan.frames:
            sentences = self._get_nmea_decoder().parse_sentences(self._select_sentences(scan.frames[Protocol.NMEA]))
            tags += [(offset, step, None) for offset, step in sentences.tags]
        tags += self._count_untimed_epochs(scan.frames.get(Protocol.UBX), min((tag[0] for tag in tags), default=None))
        get_epoch = self._assign_epochs(tags)
        with np.errstate(all="ignore"):
            for protocol, frames in binary.items():
                self._decoders[protocol].add_values(frames, self._stream_offset, get_epoch)
            if sentences:
                self._get_nmea_decoder().add_values(sentences, self._stream_offset, get_epoch)
        self._stream_offset += scan.consumed_bytes
        return scan.consumed_bytes

    def _select_binary_frames(self, scan: FrameScan) -> dict[Protocol, Frames]:
        """Beside a receiver's own raw measurements, RTCM repeats them or is another station's, so it is ignored."""
        binary = {protocol: frames for protocol, frames in scan.frames.items() if protocol != Protocol.NMEA}
        for protocol in binary.keys() & _RAW_MESSAGE_TYPES:
            starts = self._stream_offset + binary[protocol].select_type(*_RAW_MESSAGE_TYPES[protocol]).start
            self._first_raw_offset = int(starts.min(initial=self._first_raw_offset))
        if rtcm := binary.get(Protocol.RTCM):
            binary[Protocol.RTCM] = rtcm.take(self._stream_offset + rtcm.start < self._first_raw_offset)
        return {protocol: frames for protocol, frames in binary.items() if len(frames)}

    def _select_sentences(self, frames: Frames) -> Frames:
        """After a sentence with a checksum, one without is truncated."""
        offset, has_checksum = self._stream_offset + frames.start, frames.message_type == 1
        self._first_checksum_offset = int(offset[has_checksum].min(initial=self._first_checksum_offset))
        is_truncated = ~has_checksum & (offset > self._first_checksum_offset)
        byte_count = int((frames.length[is_truncated] + 1).sum())
        self._truncated.add(offset[is_truncated] - 1)
        self.assembler.skipped_byte_count += byte_count
        return frames.take(~is_truncated)

    def _get_nmea_decoder(self) -> NmeaDecoder:
        from gnssrx.ingest.logs.nmea import NmeaDecoder  # Importing pynmeagps takes 50 ms.

        self._nmea = self._nmea or NmeaDecoder(self.assembler)
        return self._nmea

    def _compute_steps(self, parts: list[WeekTags]) -> list[tuple[int, TimeStep, bool | None]]:
        """Return the offset, step and raw flag of each tag that differs from its predecessor."""
        table = np.concatenate([np.array(part, np.int64) for part in parts], axis=1)
        table = table[:, np.argsort(table[0])]
        times = np.concatenate([self._last_tag, table[1:]], axis=1)
        self._last_tag = times[:, -1:].copy()
        tow_changes, week_changes, raw_changes = np.diff(times) != 0
        is_new = tow_changes | raw_changes | (week_changes & (table[2] > 0))
        compute_step = self._clock.compute_step
        return [
            (offset, compute_step(tow_ns, week * WEEK_NS + tow_ns if week else UNKNOWN_NS), bool(is_raw))
            for offset, tow_ns, week, is_raw in table[:, is_new].T.tolist()
        ]

    def _count_untimed_epochs(
        self, frames: Frames | None, first_tag_offset: int | None
    ) -> list[tuple[int, TimeStep, None]]:
        """Until the first time tag, a repeated monitor message starts an epoch."""
        tags = []
        if frames is not None and self._untimed_types is not None:
            monitors = frames.select_type(*ubx.MONITOR_TYPES)
            for offset, message_type in zip(monitors.start.tolist(), monitors.message_type.tolist(), strict=True):
                if first_tag_offset is not None and offset > first_tag_offset:
                    break
                if message_type in self._untimed_types:
                    tags += [(offset, TimeStep(None), None)] * (1 if self._has_counted_epochs else 2)
                    self._untimed_types, self._has_counted_epochs = set(), True
                self._untimed_types.add(message_type)
        if first_tag_offset is not None:
            self._untimed_types = None
        return tags

    def _assign_epochs(self, tags: list[tuple[int, TimeStep, bool | None]]) -> EpochLookup:
        """A tag whose raw flag is None belongs to the fallback clock."""
        tags.sort(key=lambda tag: tag[0])
        assembler = self.assembler
        ids = [assembler.current_id]
        for _, step, is_raw in tags:
            ids.append(assembler.add_fallback_tag(step) if is_raw is None else assembler.add_tag(step, is_raw=is_raw))
        return build_epoch_lookup([tag[0] for tag in tags], ids)

    def _count_skipped_bytes(self, data: bytes, scan: FrameScan) -> None:
        """Count the bytes between frames, except line ends."""
        gap, index = expand_groups(scan.gap_end - scan.gap_start)
        values = np.frombuffer(data, np.uint8)[scan.gap_start[gap] + index]
        is_counted = (values != ord("\n")) & (values != ord("\r"))
        if byte_count := int(is_counted.sum()):
            gaps = np.flatnonzero(np.bincount(gap[is_counted]))
            start, end = self._stream_offset + scan.gap_start[gaps], self._stream_offset + scan.gap_end[gaps]
            self._skipped.add(start, end, byte_count)
            self.assembler.skipped_byte_count += byte_count
            self._has_damage |= bool(_IS_DAMAGE[values].any())

    def finish_input(self) -> None:
        self._skipped.report(logging.WARNING if self._has_damage else logging.INFO)
        self._truncated.report()
        for decoder in self._decoders.values():
            decoder.unidentified.report()
        if self._nmea:
            self._nmea.unidentified.report()
        if self._has_counted_epochs and self._untimed_types is not None:
            logging.getLogger(__name__).warning(
                "%s: no message gives the time, so time_s counts messages. Log NAV-PVT too.", self.assembler.source
            )
        if not self.assembler.has_values:
            names = " and ".join(protocol.name for protocol in sorted(self._protocols))
            raise GnssrxError(
                f"{self.assembler.source}: holds no measurements: its {names} messages give no C/N0, AGC, range or "
                "fix. Enable NMEA GSV, UBX NAV-SAT or RXM-RAWX, RTCM MSM4 to MSM7, or SBF MeasEpoch."
            )
