"""The signals that the receiver and the simulator support, by RINEX system letter."""

import copyreg
from collections.abc import Iterable

from gnssrx.core.errors import GnssrxError
from gnssrx.signals.galileo_e1 import GALILEO_E1
from gnssrx.signals.gps_l1ca import GPS_L1CA
from gnssrx.signals.qzss_l1ca import QZSS_L1CA
from gnssrx.signals.sbas_l1 import SBAS_L1
from gnssrx.signals.signal import Signal

SIGNALS: dict[str, Signal] = {signal.system: signal for signal in (GPS_L1CA, GALILEO_E1, QZSS_L1CA, SBAS_L1)}


def register_signal(signal: Signal) -> None:
    """Make `signal` available under its system letter, which must be unused."""
    if SIGNALS.setdefault(signal.system, signal) is not signal:
        raise GnssrxError(f"Invalid system={signal.system!r}: {SIGNALS[signal.system].label} already uses it.")


def get_signal(name: str) -> Signal:
    """Return the signal of a system letter ("E"), a satellite name ("E11") or a channel name ("G05_2")."""
    return SIGNALS.get(name[:1]) or SIGNALS[parse_systems(name[:1])[0]]


# Signals are compared by identity, so a pickle or a copy refers to the registered one.
copyreg.pickle(Signal, lambda signal: (get_signal, (signal.system,)))


def parse_systems(systems: str | Iterable[str], available: Iterable[str] = SIGNALS) -> tuple[str, ...]:
    """Return the letters in `systems` ("G,E", "ge", ["G", "E"] or "all"), in the order of `available`."""
    available = tuple(available)
    text = "".join(systems).upper().replace(",", "").replace(" ", "")
    if text == "ALL":
        return available
    if unknown := [letter for letter in text or "?" if letter not in available]:
        raise GnssrxError(
            f"Invalid systems={systems!r}: unknown system {unknown[0]}. Use {', '.join(available)} or all."
        )
    return tuple(letter for letter in available if letter in text)
