"""The options that every log reader takes."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

from gnssrx.ingest.logs.signal_codes import LOG_SYSTEMS
from gnssrx.signals.registry import parse_systems

_SUBSTITUTES = {"signal_strength": "cn0_dbhz"}


@dataclass(frozen=True)
class LogOptions:
    """What to read from a log.

    Attributes:
        observables: Names of the observables to read, or None for all. "spectrum" requests `Log.spectra`.
        systems: RINEX system letters, as in "G,E", which the log must hold. None and "all" select every system.
        step_s: Window length for the correlator outputs of tracking dumps.
        reference_gps_s: A time within half a week of the log, for RTCM streams, whose observations have no week.
        excluded_observables: Names to omit even if `observables` is None.
        range_systems: If given, a reader may omit raw measurements outside the L1 band of these systems.
        l1_observables: Names that a reader may omit outside the L1 band.
    """

    observables: Collection[str] | None = None
    systems: str | Iterable[str] | None = None
    step_s: float = 1.0
    reference_gps_s: float | None = None
    excluded_observables: Collection[str] = ()
    range_systems: str | None = None
    l1_observables: Collection[str] = ()

    @cached_property
    def required_systems(self) -> tuple[str, ...]:
        """The letters that `systems` names, or none if it selects every system."""
        letters = parse_systems("all" if self.systems is None else self.systems, LOG_SYSTEMS)
        return () if len(letters) == len(LOG_SYSTEMS) else letters

    def is_requested(self, *observables: str) -> bool:
        """Return whether any of `observables` is to be read."""
        return any(
            name not in self.excluded_observables
            and (self.observables is None or _SUBSTITUTES.get(name, name) in self.observables)
            for name in observables
        )
