"""Broadcast navigation data in SI units and radians, and ephemeris selection. All times are GPS time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gnssrx.navigation.gps_time import WEEK_S, Floats, wrap_week
from gnssrx.navigation.systems import Names, get_system_value, group_rows_by_satellite

_MIN_FIT_INTERVAL_H = 4.0
_FIT_MARGIN_S = 60.0
_GLONASS_MAX_AGE_S = 1800.0
# A Galileo ephemeris is fitted to the four hours after its toe. The others are centred on it.
_MIN_VALIDITY_AFTER_TOE_S = {"G": 0, "E": 4 * 3600, "J": 0, "C": 0, "R": 0}
_HANDOVER_FRACTION = {"G": 0.5, "E": 0.85, "J": 0.5, "C": 0.5, "R": 0.5}
# The four low bits of the QZSS health word describe signals other than L1 C/A.
_HEALTH_MASK = {"G": -1, "E": -1, "J": 0b110000, "C": -1, "R": -1}
# The ranges of af0, af1, af2 and the group delay in I/NAV, and in LNAV, which covers those of BeiDou.
_GALILEO_CLOCK_LIMITS = (2.0**-4, 2.0**-26, 2.0**-54, 2.0**-23)
_CLOCK_LIMITS = (1e-3, 4e-9, 4e-15, 1e-7)


class Ephemeris(NamedTuple):
    """The Keplerian orbit and the clock of a GPS, Galileo, QZSS or BeiDou satellite, with the names of IS-GPS-200.

    `week` is the full GPS week of `toe_s`; `toe_s`, `toc_s` and `transmitted_s` are GPS seconds of week. `tgd_s` is
    the group delay of L1 C/A, E1 or B1I. `tgd2_s` is Galileo's other BGD or BeiDou's TGD2. `iode` and `iodc` are
    IODnav for Galileo, and AODE and AODC for BeiDou. `accuracy_m` is URA or SISA, and negative if there is no
    prediction. `health` and Galileo's `data_sources` are RINEX bit masks.

    `stack_ephemerides` returns a record whose fields are arrays, which the properties and `pvt.orbits` also accept.
    """

    satellite: str
    toc_s: float = 0.0
    af0: float = 0.0
    af1: float = 0.0
    af2: float = 0.0
    iode: int = 0
    crs: float = 0.0
    delta_n: float = 0.0
    m0: float = 0.0
    cuc: float = 0.0
    e: float = 0.0
    cus: float = 0.0
    sqrt_a: float = 0.0
    toe_s: float = 0.0
    cic: float = 0.0
    omega0: float = 0.0
    cis: float = 0.0
    i0: float = 0.0
    crc: float = 0.0
    omega: float = 0.0
    omega_dot: float = 0.0
    idot: float = 0.0
    l2_codes: int = 0
    week: int = 0
    l2p_flag: int = 0
    accuracy_m: float = 2.0
    health: int = 0
    tgd_s: float = 0.0
    iodc: int = 0
    transmitted_s: float = 0.0
    fit_interval_h: float = 4.0
    tgd2_s: float = 0.0
    data_sources: int = 0

    @property
    def toe_gps_s(self) -> Any:
        return self.week * WEEK_S + self.toe_s

    @property
    def toc_gps_s(self) -> Any:
        return self.toe_gps_s + wrap_week(self.toc_s - self.toe_s)

    @property
    def transmitted_gps_s(self) -> Any:
        return self.toe_gps_s + wrap_week(self.transmitted_s - self.toe_s)

    @property
    def validity_gps_s(self) -> tuple[Any, Any]:
        """The start and the end of the fit interval."""
        before_s = np.maximum(self.fit_interval_h, _MIN_FIT_INTERVAL_H) * 3600 / 2
        after_s = np.maximum(before_s, get_system_value(_MIN_VALIDITY_AFTER_TOE_S, self.satellite))
        return self.toe_gps_s - before_s - _FIT_MARGIN_S, self.toe_gps_s + after_s + _FIT_MARGIN_S

    @property
    def is_healthy(self) -> Any:
        flags = np.asarray(self.health, np.int64) & get_system_value(_HEALTH_MASK, self.satellite)
        return (flags == 0) & (np.asarray(self.accuracy_m) >= 0)

    @property
    def is_plausible(self) -> bool:
        """Whether all values are finite, the orbit is an Earth orbit, and the clock terms fit in the message."""
        is_orbit = 2530 < self.sqrt_a < 8192 and 0 <= self.e < 0.5
        is_time = 0 <= self.toe_s < WEEK_S and 0 <= self.week < 10_000
        limits = _GALILEO_CLOCK_LIMITS if self.satellite[0] == "E" else _CLOCK_LIMITS
        clock_terms = self.af0, self.af1, self.af2, self.tgd_s
        is_clock = all(abs(term) <= limit for term, limit in zip(clock_terms, limits, strict=True))
        return bool(is_orbit and is_time and is_clock and all(abs(value) < 1e10 for value in self[1:]))


class GlonassEphemeris(NamedTuple):
    """The PZ-90 state vector and lunisolar acceleration of a GLONASS satellite at `toe_gps_s`, which is t_b.

    `af0` is minus tau_n, `af1` is gamma_n, and `age_days` is E_n.
    """

    satellite: str
    toe_gps_s: float
    transmitted_gps_s: float
    af0: float
    af1: float
    x_m: float
    y_m: float
    z_m: float
    vx_m_s: float
    vy_m_s: float
    vz_m_s: float
    ax_m_s2: float = 0.0
    ay_m_s2: float = 0.0
    az_m_s2: float = 0.0
    health: int = 0
    frequency_channel: int = 0
    age_days: int = 0

    @property
    def validity_gps_s(self) -> tuple[Any, Any]:
        return self.toe_gps_s - _GLONASS_MAX_AGE_S, self.toe_gps_s + _GLONASS_MAX_AGE_S

    @property
    def is_healthy(self) -> Any:
        return np.asarray(self.health) == 0

    @property
    def is_plausible(self) -> bool:
        """Whether all values are finite, and the orbit radius, clock and frequency channel are in range."""
        is_orbit = 2e7 < math.hypot(self.x_m, self.y_m, self.z_m) < 5e7
        is_clock = abs(self.af0) < 2e-3 and abs(self.af1) < 1e-9
        is_finite = all(abs(value) < 1e10 for value in self[1:])
        return is_orbit and is_clock and is_finite and -7 <= self.frequency_channel <= 13


type EphemerisRecord = Ephemeris | GlonassEphemeris


class Ionosphere(NamedTuple):
    """The Klobuchar coefficients, in seconds over powers of semicircles."""

    alpha: tuple[float, ...]
    beta: tuple[float, ...]


class NeQuick(NamedTuple):
    """Galileo's effective ionisation level coefficients, in solar flux units over powers of degrees."""

    ai0: float
    ai1: float
    ai2: float


class Utc(NamedTuple):
    """System time minus UTC is `leap_s + a0_s + a1 * (t - reference)`, with the reference at `tot_s` of GPS `week`."""

    a0_s: float
    a1: float
    tot_s: float
    week: int
    leap_s: int


class TimeOffset(NamedTuple):
    """The difference of two time scales is `a0_s + a1 * (t - reference_gps_s)`."""

    a0_s: float
    a1: float
    reference_gps_s: float


CORRECTION_FIELDS = ("ionosphere", "utc", "nequick", "galileo_utc", "ggto")
"""The fields of `NavigationData` that are common to all satellites."""


@dataclass
class NavigationData:
    """Navigation data from files or from the signal.

    `ionosphere` and `utc` are those of GPS. `ggto` is Galileo time minus GPS time. `received_s` maps a name in
    `CORRECTION_FIELDS` to the `time_s` before which a causal solution must not use that field.
    """

    ephemerides: list[Ephemeris] = field(default_factory=list)
    ionosphere: Ionosphere | None = None
    utc: Utc | None = None
    glonass_ephemerides: list[GlonassEphemeris] = field(default_factory=list)
    nequick: NeQuick | None = None
    ggto: TimeOffset | None = None
    galileo_utc: Utc | None = None
    received_s: dict[str, float] = field(default_factory=dict)

    @property
    def records(self) -> list[EphemerisRecord]:
        """All ephemerides, in the order to which `RangeMeasurements.ephemeris_index` refers."""
        return [*self.ephemerides, *self.glonass_ephemerides]

    def add_record(self, record: EphemerisRecord) -> None:
        if isinstance(record, Ephemeris):
            self.ephemerides.append(record)
        else:
            self.glonass_ephemerides.append(record)

    def merge(self, other: NavigationData) -> None:
        """Append the ephemerides of `other`, and copy those of its corrections that are missing here."""
        self.ephemerides += other.ephemerides
        self.glonass_ephemerides += other.glonass_ephemerides
        for name in CORRECTION_FIELDS:
            if getattr(self, name) is None:
                setattr(self, name, getattr(other, name))


def _stack_records[Record: (Ephemeris, GlonassEphemeris)](kind: type[Record], records: Sequence[Record]) -> Record:
    values: Floats = np.array([record[1:] for record in records], np.float64).reshape(-1, len(kind._fields) - 1)
    return kind._make([np.array([record.satellite for record in records], "U3"), *values.T])


def take_rows[Record: (Ephemeris, GlonassEphemeris)](stacked: Record, rows: Any) -> Record:
    """Index every field of the record `stacked` with `rows`."""
    return type(stacked)._make(np.asarray(column)[rows] for column in stacked)


def stack_ephemerides(ephemerides: Sequence[Ephemeris], rows: Any = slice(None)) -> Ephemeris:
    """Return one record whose fields are arrays over `ephemerides`, indexed with `rows`."""
    return take_rows(_stack_records(Ephemeris, ephemerides), rows)


class EphemerisTable:
    """The ephemerides of a `NavigationData` as arrays, in the order of its `records`."""

    def __init__(self, navigation: NavigationData) -> None:
        self.keplerian = _stack_records(Ephemeris, navigation.ephemerides)
        self.glonass = _stack_records(GlonassEphemeris, navigation.glonass_ephemerides)
        self.satellite = self.get_column("satellite")
        self._start_gps_s, self._end_gps_s = self.get_column("validity_gps_s")

    def get_column(self, name: str) -> Any:
        """Return the field or property `name`, which both kinds of ephemeris have, of every record."""
        return np.concatenate([getattr(self.keplerian, name), getattr(self.glonass, name)], axis=-1)

    def is_valid_at(self, index: NDArray[np.intp], gps_s: Floats) -> NDArray[np.bool_]:
        """Return whether each time in `gps_s` is within the fit interval of the record at `index`."""
        return np.asarray((self._start_gps_s[index] <= gps_s) & (gps_s <= self._end_gps_s[index]))

    def select_records(self, satellite: Names, gps_s: Floats) -> NDArray[np.intp]:
        """Return the index of the record to use for each `satellite` at `gps_s`, or -1 if none is valid.

        That is the one with the nearest toe, with a preference for past ones for Galileo. Among records with one toe,
        it is the last that was transmitted by `gps_s`, or else the first.
        """
        selected = np.full(len(satellite), -1, np.intp)
        toe_s, transmitted_s = self.get_column("toe_gps_s"), self.get_column("transmitted_gps_s")
        indices_by_satellite = group_rows_by_satellite(self.satellite)
        for name, rows in group_rows_by_satellite(satellite).items():
            if (indices := indices_by_satellite.get(name)) is None:
                continue
            indices = indices[np.lexsort((transmitted_s[indices], toe_s[indices]))]
            toes_s, first, counts = np.unique(toe_s[indices], return_index=True, return_counts=True)
            handover_s = toes_s[:-1] + _HANDOVER_FRACTION[name[0]] * np.diff(toes_s)
            nearest = np.searchsorted(handover_s, gps_s[rows], side="right")
            best = indices[first[nearest]]
            for rank in range(1, counts.max()):
                later = indices[first[nearest] + np.minimum(rank, counts[nearest] - 1)]
                best = np.where(transmitted_s[later] <= gps_s[rows], later, best)
            selected[rows] = np.where(self.is_valid_at(best, gps_s[rows]), best, -1)
        return selected


def select_ephemerides(ephemerides: Sequence[Ephemeris], satellite: Names, gps_s: Floats) -> NDArray[np.intp]:
    """Return the index in `ephemerides` to use for each `satellite` at `gps_s`, or -1 if none is valid."""
    return EphemerisTable(NavigationData(list(ephemerides))).select_records(satellite, gps_s)
