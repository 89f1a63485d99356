"""Conversion of the rows of tracks to pandas and xarray."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

type ChannelRows = Mapping[str, Mapping[str, NDArray[Any]]]


def _concatenate_channels(channels: ChannelRows) -> dict[str, NDArray[Any]]:
    """Return each column over all channels. `data_prompt` is NaN in the channels that lack it."""
    dtypes = {name: values.dtype for rows in channels.values() for name, values in rows.items()}
    return {
        name: np.concatenate(
            [rows[name] if name in rows else np.full(len(rows["time_s"]), np.nan, dtype) for rows in channels.values()]
        )
        for name, dtype in dtypes.items()
    } or {"time_s": np.empty(0)}


def _get_channel_indices(channels: ChannelRows) -> NDArray[np.int16]:
    return np.repeat(np.arange(len(channels), dtype=np.int16), [len(rows["time_s"]) for rows in channels.values()])


def build_dataframe(channels: ChannelRows, tap_offsets_chips: NDArray[np.float64]) -> pd.DataFrame:
    """Implement `Tracks.to_dataframe`."""
    columns: dict[str, Any] = {"satellite": pd.Categorical.from_codes(_get_channel_indices(channels), list(channels))}
    for name, values in _concatenate_channels(channels).items():
        if name == "taps":
            columns |= {f"tap_{offset:g}": tap for offset, tap in zip(tap_offsets_chips, values.T, strict=True)}
        else:
            columns[name] = values
    return pd.DataFrame(columns, copy=False)


def build_dataset(channels: ChannelRows, tap_offsets_chips: NDArray[np.float64], attributes: Mapping[str, Any]) -> Any:
    """Implement `Tracks.to_xarray`."""
    import xarray as xr

    columns = _concatenate_channels(channels)
    coordinates = {
        "satellite": ("row", np.array(list(channels), str)[_get_channel_indices(channels)]),
        "time_s": ("row", columns.pop("time_s")),
        "tap_offset_chips": tap_offsets_chips,
    }
    variables = {name: (("row", "tap_offset_chips")[: values.ndim], values) for name, values in columns.items()}
    return xr.Dataset(variables, coordinates, dict(attributes)).set_xindex("satellite")
