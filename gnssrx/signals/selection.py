"""Satellite selection: the meaning of the `prns` and `systems` keywords."""

import re
from collections.abc import Iterable
from numbers import Integral

from gnssrx.core.errors import GnssrxError
from gnssrx.signals.registry import SIGNALS, parse_systems

type Prns = int | str | Iterable[int | str]
"""PRNs (5, 123) and RINEX satellite names ("G05", "e11"), or a single one."""


def select_satellites(
    prns: Prns | None, systems: str | Iterable[str] | None, *, parameter: str = "prns"
) -> tuple[str, ...]:
    """Return the names of the selected satellites, in the order of `SIGNALS` and then of PRN.

    Args:
        prns: A name selects one satellite. A number selects that PRN in each of `systems`, or, without `systems`, in
            the first system that has it: 5 is G05, and 123 is S23. None selects every PRN.
        systems: As `parse_systems` takes them. None allows every system.
        parameter: The name of `prns` in error messages.
    """
    signals = [SIGNALS[system] for system in parse_systems("all" if systems is None else systems)]
    available = {signal.format_satellite(prn): (signal.system, prn) for signal in signals for prn in signal.prns}
    if prns is None:
        return tuple(available)
    selected = set()
    for item in _list_items(prns):
        system, number = _parse_satellite(item, parameter)
        matches = [
            name
            for name, (its_system, prn) in available.items()
            if system in ("", its_system) and (number == prn or (system and number == int(name[1:])))
        ]
        if not matches:
            ranges = ", ".join(f"{signal.label} has PRNs {signal.prns[0]} to {signal.prns[-1]}" for signal in signals)
            scope = "" if systems is None else f" in systems={','.join(signal.system for signal in signals)}"
            raise GnssrxError(f"Invalid `{parameter}`: there is no satellite {item}{scope}. {ranges}.")
        selected.update(matches[:1] if systems is None else matches)
    if not selected:
        raise GnssrxError("Invalid prns=[]: give at least one PRN or satellite name.")
    return tuple(name for name in available if name in selected)


def filter_satellites(names: Iterable[str], prns: Prns, systems: str | Iterable[str] | None) -> list[str]:
    """Return the members of `names` that `prns` selects, as in `select_satellites`, but of any system in a log."""
    selectors = {_parse_satellite(item, "prns") for item in _list_items(prns)}

    def is_selected(name: str) -> bool:
        system, number = name[0], int(name[1:3])
        prn = SIGNALS[system].parse_prn(name) if system in SIGNALS else number
        is_default_system = system == "G" or prn != number
        return bool({(system, number), (system, prn)} & selectors) or (
            ("", prn) in selectors and (systems is not None or is_default_system)
        )

    return list(filter(is_selected, names))


def _list_items(prns: Prns) -> list[int | str]:
    return list(prns) if isinstance(prns, Iterable) and not isinstance(prns, str) else [prns]


def _parse_satellite(item: object, parameter: str) -> tuple[str, int]:
    """Return the system letter, which is empty for a PRN, and the number."""
    if isinstance(item, str | Integral) and (match := re.fullmatch(r"([A-Z]?) ?(\d{1,3})", str(item).strip().upper())):
        return match[1], int(match[2])
    raise GnssrxError(
        f"Invalid `{parameter}`: {item!r} is neither a PRN, such as 5, nor a satellite name, such as 'E11'."
    )
