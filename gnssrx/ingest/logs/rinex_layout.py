"""What the header of a RINEX observation file declares: types, scale factors, time system and GLONASS channels."""

import re
from dataclasses import dataclass, field, replace

from gnssrx.ingest.logs.rinex_header import get_header_label
from gnssrx.ingest.logs.signal_codes import LOG_SYSTEMS

# RINEX 2.12 names civil signals by a letter in place of the band.
_CIVIL_SIGNALS = {"A": "1C", "B": "1X", "C": "2X", "D": "2C"}
_GLONASS_SLOT = re.compile(r"R([ \d]\d) +(-?\d)\b")


@dataclass(frozen=True)
class ObservationLayout:
    """`types` is keyed by system letter, and `scales` by letter and type, or "" for every type."""

    version: float
    system: str
    types: dict[str, list[str]] = field(default_factory=dict)
    scales: dict[tuple[str, str], int] = field(default_factory=dict)
    glonass_channels: dict[int, int] = field(default_factory=dict)
    time_system: str = ""
    strength_unit: str = ""

    def apply_header_lines(self, lines: list[str]) -> ObservationLayout:
        """Return the layout after these header lines. Raises ValueError for an unreadable scale factor."""
        types, scales, channels = dict(self.types), dict(self.scales), dict(self.glonass_channels)
        time_system, strength_unit, system, factor = self.time_system, self.strength_unit, "", 1
        listed: list[str] = []
        for line in lines:
            is_continuation = not line[:6].strip()
            match get_header_label(line):
                case "# / TYPES OF OBSERV":
                    listed = (listed if is_continuation else []) + line[6:60].split()
                    types = dict.fromkeys(LOG_SYSTEMS, listed)
                case "SYS / # / OBS TYPES":
                    system, listed = (system, listed) if is_continuation else (line[0], [])
                    types[system] = listed = listed + line[6:60].split()
                case "SYS / SCALE FACTOR":
                    system, factor = (system, factor) if is_continuation else (line[0], int(line[2:6]))
                    scales |= {(system, name): max(factor, 1) for name in line[10:60].split() or [""]}
                case "GLONASS SLOT / FRQ #":
                    channels |= {int(slot): int(channel) for slot, channel in _GLONASS_SLOT.findall(line[:60])}
                case "TIME OF FIRST OBS":
                    time_system = line[48:51].strip()
                case "SIGNAL STRENGTH UNIT":
                    strength_unit = line[:20].strip().upper()
        return replace(
            self, types=types, scales=scales, glonass_channels=channels, time_system=time_system,
            strength_unit=strength_unit,
        )  # fmt: skip

    def get_time_system(self) -> str:
        return self.time_system or {"R": "GLO", "C": "BDT"}.get(self.system, "GPS")

    def get_scale(self, system: str, observation_type: str) -> int:
        return self.scales.get((system, observation_type), self.scales.get((system, ""), 1))

    def get_signal_name(self, system: str, observation_type: str) -> str | None:
        """Return the RINEX 3.04 code. Version 2 does not state the tracking mode, so it gets the usual one."""
        if not re.fullmatch("[A-Z][1-9][A-Z]?" if self.version >= 3 else "[A-Z][1-9A-D]", observation_type):
            return None
        measurement, band = observation_type[0], observation_type[1]
        if system == "C" and band == "1" and self.version < 3.03:
            band = "2"
        if self.version >= 3:
            return band + observation_type[2:]
        if band in _CIVIL_SIGNALS:
            return _CIVIL_SIGNALS[band]
        has_civil_l1 = any(name[1:] == "A" for name in self.types[system])
        is_p_code = measurement == "P" or (measurement != "C" and (band == "2" or (band == "1" and has_civil_l1)))
        if system in "GR" and is_p_code:
            return band + ("W" if system == "G" else "P")
        if system == "C" and band in "267":
            return band + "I"
        return band + ("C" if (band == "1" and system in "GRSJ") or (band, system) == ("2", "R") else "X")
