"""Text and JSON forms of satellites and sample metadata."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gnssrx.core.recording import SampleMetadata
    from gnssrx.pipeline.summary import SatelliteSummary
    from gnssrx.receiver.acquisition_result import Acquisition


def format_tracked_table(satellites: list[SatelliteSummary]) -> str:
    lines = ["satellite  locked (s)  C/N0 (dB-Hz)  Doppler (Hz)  losses"]
    lines += [
        f"{s.satellite:9}  {s.locked_s:10.2f}  {s.cn0_dbhz:12.1f}  {s.doppler_hz:12.1f}  {s.losses:6}"
        for s in satellites
    ]
    return "\n".join(lines)


def format_acquired_table(satellites: list[Acquisition]) -> str:
    lines = ["satellite  C/N0 (dB-Hz)  Doppler (Hz)  code phase (chips)"]
    lines += [
        f"{s.satellite:9}  {s.cn0_dbhz:12.1f}  {s.doppler_hz:12.1f}  {s.code_phase_chips:18.2f}" for s in satellites
    ]
    return "\n".join(lines)


def get_acquired_fields(satellites: list[Acquisition]) -> list[dict[str, Any]]:
    names = ("satellite", "doppler_hz", "code_phase_chips", "cn0_dbhz")
    return [{name: getattr(satellite, name) for name in names} for satellite in satellites]


def get_description_fields(description: SampleMetadata) -> dict[str, Any]:
    start_time = description.start_time and description.start_time.isoformat()
    return asdict(description) | {"start_time": start_time, "flags": description.flags}
