"""Derive the detector panel's inputs from a table of observables, so that real and simulated cases score alike."""

import logging
from collections.abc import Iterator

import numpy as np
import pandas as pd

from gnssrx.core.errors import GnssrxError

PANEL_INPUTS = ("cn0_drop_db", "agc_excess_db", "sqm", "parity")

_REQUIRED_COLUMNS = {"source", "time_s", "satellite", "signal", "observable", "value"}
_SQM_OBSERVABLES = ("sqm_imbalance", "sqm_ratio")
# Front-end observables in order of preference, each with the sign that makes more power positive.
_POWER_SIGNS = {"power_db": 1, "agc_db": -1, "agc_count": -1}
_MIN_PARITY_VARIANCE = 0.05  # Pseudorange errors can be 4.5 times below RAIM's model; anything lower is chance.

SOURCE_OBSERVABLES = ("cn0_dbhz", *_POWER_SIGNS, *_SQM_OBSERVABLES, "raim_statistic", "raim_dof")
"""The observables that `panel_inputs` reads."""


def panel_inputs(
    observables: pd.DataFrame, *, baseline_s: tuple[float, float] | float = 30.0, band: str = "1", pooled: bool = False
) -> pd.DataFrame:
    """Return the columns below, indexed by `source` and `time_s`. Positive values indicate an attack.

    - `cn0_drop_db`: the median over satellites of baseline minus C/N0. A satellite without a baseline is excluded.
      Once half of those present have none, their median is compared with the baseline's.
    - `agc_excess_db`: power above its baseline, or else gain below it. u-blox counts are read as an amplitude gain.
    - `sqm`: the larger, of imbalance and ratio, of the mean absolute change over satellites.
    - `parity`: the square root of the RAIM statistic per degree of freedom over its baseline, nominally about 1.

    An input that no source has gets no column, and an epoch or source that lacks it has NaN.

    Args:
        observables: The table that `read_observables` returns.
        baseline_s: The interval over which each series' median is its baseline: its first seconds, or (start, end).
        band: The RINEX band whose signals are used.
        pooled: Treat all sources as channels of one receiver, as in a directory of GNSS-SDR dumps.
    """
    if not isinstance(observables, pd.DataFrame):
        raise GnssrxError(f"Invalid observables={observables!r:.60}: expected the DataFrame of read_observables.")
    if missing := _REQUIRED_COLUMNS - set(observables):
        raise GnssrxError(f"`observables` has no column {', '.join(sorted(missing))}. Use read_observables.")
    if observables.empty:
        raise GnssrxError("`observables` has no rows.")
    # After a round trip through CSV, a signal may be a number, or NaN if it was empty.
    band_signals = [signal for signal in observables["signal"].unique() if str(signal)[:1] == band]
    table = observables.assign(in_band=observables["signal"].isin(band_signals))
    sources = [(str(table["source"].iloc[0]), table)] if pooled else table.groupby("source", observed=True, sort=False)
    parts = {
        source: pd.DataFrame(dict(_compute_inputs(_split_observables(source, rows, baseline_s)))).sort_index()
        for source, rows in sources
    }
    inputs = pd.concat(parts, names=["source", "time_s"])
    if inputs.empty:
        raise GnssrxError(f"`observables` has no C/N0, AGC, signal quality or RAIM of band={band!r} in its baseline.")
    return inputs[[name for name in PANEL_INPUTS if name in inputs]]


def compute_baseline_change(rows: pd.DataFrame, values: pd.Series, is_baseline: pd.Series) -> pd.Series:
    """Return `values` minus the baseline median of each row's satellite and signal; NaN where there is none."""
    groups = values.where(is_baseline).groupby([rows["satellite"], rows["signal"]], observed=True, dropna=False)
    return values - groups.transform("median")


def _split_observables(
    source: str, rows: pd.DataFrame, baseline_s: tuple[float, float] | float
) -> dict[str, pd.DataFrame]:
    """Return the in-band rows of each observable that has a baseline, with the columns `is_baseline` and `change`."""
    series = {}
    for name, part in rows[rows["in_band"]].groupby("observable", observed=True):
        first_s = part["time_s"].min()
        start_s, end_s = baseline_s if isinstance(baseline_s, tuple | list) else (first_s, first_s + baseline_s)
        if (is_baseline := part["time_s"].between(start_s, end_s, inclusive="left")).any():
            values = 20 * np.log10(part["value"].clip(lower=1)) if name == "agc_count" else part["value"]
            change = compute_baseline_change(part, values, is_baseline)
            series[name] = part.assign(is_baseline=is_baseline, change=change)
        elif not rows["time_s"].between(start_s, end_s, inclusive="left").any():
            raise GnssrxError(f"{source}: has no epoch from {start_s:g} to {end_s:g} s. Choose another `baseline_s`.")
        else:
            logging.getLogger(__name__).warning("%s: excluded %s, which has no value in the baseline.", source, name)
    return series


def _compute_inputs(series: dict[str, pd.DataFrame]) -> Iterator[tuple[str, pd.Series]]:
    if (cn0 := series.get("cn0_dbhz")) is not None:
        pooled_drop_db = cn0["value"][cn0["is_baseline"]].median() - cn0.groupby("time_s")["value"].median()
        drops_db = (-cn0["change"]).groupby(cn0["time_s"])
        yield "cn0_drop_db", drops_db.median().where(2 * drops_db.count() > drops_db.size(), pooled_drop_db)
    if name := next((name for name in _POWER_SIGNS if name in series), None):
        yield "agc_excess_db", _POWER_SIGNS[name] * series[name].groupby("time_s")["change"].mean()
    distortions = []
    for rows in (series[name] for name in _SQM_OBSERVABLES if name in series):
        # The front end sets the nominal peak shape, so a satellite without a baseline takes that of the others.
        change = rows["change"].fillna(rows["value"] - rows["value"][rows["is_baseline"]].median())
        distortions.append(change.abs().groupby(rows["time_s"]).mean())
    if distortions:
        yield "sqm", pd.concat(distortions, axis=1).max(axis=1)
    if "raim_statistic" in series:
        raim = series["raim_statistic"].groupby("time_s")
        degrees_of_freedom = series["raim_dof"].groupby("time_s")["value"].mean() if "raim_dof" in series else 1
        variance = raim["value"].mean() / degrees_of_freedom
        baseline_variance = variance.where(raim["is_baseline"].any()).median()
        yield "parity", np.sqrt(variance / max(baseline_variance, _MIN_PARITY_VARIANCE))
