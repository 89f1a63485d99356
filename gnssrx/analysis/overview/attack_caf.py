"""The cross-ambiguity function (CAF) of one affected satellite before and during the first attack."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gnssrx.analysis.detect.result import ATTACK_KINDS, Detection, Event
from gnssrx.analysis.overview.result import SampleOverview
from gnssrx.core.caf import Caf
from gnssrx.core.errors import GnssrxError
from gnssrx.core.recording import RecordingOptions
from gnssrx.navigation.gps_time import Floats
from gnssrx.pipeline.caf import compute_caf
from gnssrx.pipeline.stored_tracks import is_stored_tracks

_BEFORE_ONSET_S = 2.0
_CAF_SPAN_S = 0.2
_DOPPLER_HALF_WIDTH_HZ = 2000.0
_CODE_HALF_WIDTH_CHIPS = 16.0
_MAX_VISIBLE_DELAY_CHIPS = 6.0


def compute_attack_cafs(
    source: Any,
    options: RecordingOptions,
    detection: Detection,
    samples: SampleOverview,
    doppler_hz: Mapping[str, Sequence[Floats]],
    start_s: float,
) -> dict[str, Caf]:
    """Read `source` again at two times. The result is empty without an attack, or if `source` is not a sample file.

    `doppler_hz` is `OverviewAccumulator.doppler_hz`, and `start_s` the start of the span that was tracked.
    """
    attacks = [event for kind in ATTACK_KINDS for event in detection.events if event.kind == kind]
    is_file = isinstance(source, str | os.PathLike) and Path(source).is_file()
    if not (attacks and doppler_hz and (is_file or isinstance(source, np.ndarray))) or is_stored_tracks(source):
        return {}
    satellite, during_s = _select_satellite_and_time(attacks[0], samples, doppler_hz)
    before_s = min(event.start_s for event in attacks) - _BEFORE_ONSET_S
    times_s = {"Before": max(before_s, start_s)} if before_s + _BEFORE_ONSET_S - _CAF_SPAN_S > start_s else {}
    description = samples.description
    caf_options = options | {"rate_hz": description.rate_hz, "if_hz": description.if_hz, "duration_s": None}
    caf_options |= {"conjugate": bool(description.conjugate), "prns": None, "systems": None, "peaks": None}
    if " " not in description.format:  # A format with a space is a layout that only the sidecar can state.
        caf_options["format"] = description.format
    cafs = {}
    for label, time_s in (times_s | {"During": max(during_s, start_s)}).items():
        caf_options["start_s"] = round(time_s, 3)
        centre_hz = float(np.interp(time_s, *np.hstack(doppler_hz[satellite])))
        try:
            caf = compute_caf(
                source, satellite, doppler_hz=centre_hz, doppler_half_width_hz=_DOPPLER_HALF_WIDTH_HZ, **caf_options
            )
        except GnssrxError as error:
            logging.getLogger(__name__).info("No cross-ambiguity function at %g s: %s", time_s, error)
        else:
            cafs[label] = caf.crop(_CODE_HALF_WIDTH_CHIPS)
    return cafs


def _select_satellite_and_time(attack: Event, samples: SampleOverview, tracked: Mapping[str, Any]) -> tuple[str, float]:
    """Prefer the last of the widest second peaks that fit the figure, and otherwise the end of the attack."""
    searches = samples.second_peaks
    names = [name for name in attack.satellites if name in tracked] or list(tracked)
    found = searches[
        (searches["time_s"] >= attack.start_s)
        & (searches["time_s"] < attack.end_s - _CAF_SPAN_S)
        & (np.abs(searches["delay_chips"]) < _MAX_VISIBLE_DELAY_CHIPS)
        & np.isin(searches["satellite"].astype(str), names)
    ]
    if len(found):
        best = found[np.lexsort((found["time_s"], np.abs(found["delay_chips"]).round()))[-1]]
        return best["satellite"].decode(), float(best["time_s"])
    return names[0], max(attack.end_s - 1.0, (attack.start_s + attack.end_s) / 2 - _CAF_SPAN_S)
