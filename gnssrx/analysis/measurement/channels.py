"""Scores of a recording's channels, each one observable of one system and band, and the panel's inputs."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import pandas as pd

from gnssrx.analysis.measurement.windowing import KEY_COLUMNS, STATISTIC_PREFIX
from gnssrx.analysis.panel_inputs import SOURCE_OBSERVABLES, compute_baseline_change, panel_inputs
from gnssrx.core.errors import GnssrxError

OBSERVABLE_SIGNS = {
    "cn0_dbhz": -1, "agc_db": -1, "agc_count": -1, "jam_indicator": 1, "power_db": 1, "prompt_power_db": 1,
    "sqm_imbalance": 0, "sqm_ratio": 0, "carrier_lock": -1, "quadrature_ratio": 1, "raim_statistic": 1,
    "jamming_state": 1, "spoofing_state": 1,
}  # fmt: skip
"""1 if an impairment raises the observable, -1 if it lowers it, and 0 if the change has either sign."""

_MAX_HOLD_INTERVALS = 2.5


def get_channel_signal(channel: str) -> str:
    """Return the system and band of `channel`: "G1" of "cn0_dbhz G1", "1" of a front end's, "" of a statistic."""
    return "" if channel.startswith(STATISTIC_PREFIX) else channel.partition(" ")[2]


def compute_absolute_scores(table: pd.DataFrame, observables: Collection[str]) -> pd.DataFrame:
    """Return the measured level of each channel of `observables`, indexed by time, satellite and signal."""
    columns = {
        channel: _apply_sign(observable, rows[observable])
        for channel, observable, rows in _iterate_channels(table, observables)
    }
    scores = pd.DataFrame(columns | dict(_iterate_statistics(table)), table.index)
    return scores.set_axis(pd.MultiIndex.from_frame(table[KEY_COLUMNS])).dropna(how="all")


def compute_relative_scores(
    table: pd.DataFrame, baseline: pd.DataFrame, observables: Collection[str], pooling: str = "mean"
) -> pd.DataFrame:
    """Return one row per window: each channel's change from `baseline`, the panel's inputs and any statistics.

    A channel without data still gets a score, or the strongest attacks would be excluded: all of its C/N0 counts as
    lost, and any other observable as unchanged.

    Args:
        table: The windows of one recording.
        baseline: Nominal rows of the same or of another recording.
        observables: Those to score as channels.
        pooling: The aggregate over satellites: "mean", "median" or "max".
    """
    # The baseline may come from another recording, so it is moved to before this one.
    start_s = table["time_s"].min()
    baseline = baseline.assign(time_s=baseline["time_s"] - baseline["time_s"].max() + start_s - 1)
    combined = pd.concat([baseline, table], ignore_index=True)
    columns, outage_values = {}, {}
    for channel, observable, rows in _iterate_channels(combined, observables):
        values, is_baseline = rows[observable], rows["time_s"] < start_s
        if is_baseline.any():
            pooled_baseline = values[is_baseline].median()
            change = compute_baseline_change(rows, values, is_baseline).fillna(values - pooled_baseline)
            columns[channel] = _apply_sign(observable, change).groupby(rows["time_s"]).agg(pooling)
            if observable == "cn0_dbhz":
                outage_values[channel] = pooled_baseline
    columns |= _compute_panel_inputs(combined, start_s)
    if "cn0_drop_db" in columns:
        outage_values["cn0_drop_db"] = baseline["cn0_dbhz"].median()
    columns |= {name: values.set_axis(combined["time_s"]) for name, values in _iterate_statistics(combined)}
    windows_s = pd.Index(combined["time_s"].unique(), name="time_s").sort_values()
    filled = {
        name: _fill_outages(values.dropna(), windows_s, outage_values.get(name), start_s)
        for name, values in columns.items()
    }
    return pd.DataFrame(filled, windows_s).loc[start_s:]


def _iterate_channels(table: pd.DataFrame, observables: Collection[str]) -> Iterator[tuple[str, str, pd.DataFrame]]:
    signals = table["satellite"].str[:1] + table["signal"].str[:1]
    present = [name for name in OBSERVABLE_SIGNS if name in observables and name in table]
    for signal, rows in table[[*KEY_COLUMNS, *present]].groupby(signals):
        for observable in present:
            if len(valid_rows := rows[rows[observable].notna()]):
                yield f"{observable} {signal}".strip(), observable, valid_rows


def _iterate_statistics(table: pd.DataFrame) -> Iterator[tuple[str, pd.Series]]:
    return ((name, table[name]) for name in table if name.startswith(STATISTIC_PREFIX))


def _apply_sign(observable: str, values: pd.Series) -> pd.Series:
    return values * OBSERVABLE_SIGNS[observable] if OBSERVABLE_SIGNS[observable] else values.abs()


def _compute_panel_inputs(combined: pd.DataFrame, start_s: float) -> dict[str, pd.Series]:
    rows = combined[combined["signal"].str.startswith("1")]
    has_baseline = rows[rows["time_s"] < start_s].notna().any()
    observables = [name for name in SOURCE_OBSERVABLES if has_baseline.get(name)]
    long_table = rows.melt(KEY_COLUMNS, observables, "observable").dropna(subset="value")
    try:
        inputs = panel_inputs(long_table.assign(source=""), baseline_s=(-np.inf, start_s)).droplevel("source")
    except GnssrxError:  # The recording has nothing in band 1. Its channels are still scored.
        return {}
    return dict(inputs.items())


def _fill_outages(values: pd.Series, windows_s: pd.Index, outage_value: float | None, start_s: float) -> Any:
    """Hold each value for 2.5 of its usual intervals, since message rates differ, and fill longer outages."""
    if values.empty or values.index[-1] < start_s:  # Only another recording's baseline has this channel.
        return np.nan
    if outage_value is None:
        baseline = values[values.index < start_s]
        # A statistic that needs a warm-up may have no value in the baseline.
        outage_value = baseline.median() if len(baseline) else values.min()
    interval_s = np.median(np.diff(values.index)) if len(values) > 1 else 0
    return values.reindex(windows_s, method="ffill", tolerance=_MAX_HOLD_INTERVALS * interval_s).fillna(outage_value)
