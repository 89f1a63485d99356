"""Labelled windows of every satellite, with their taps: the input of a user's features and detectors."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gnssrx.analysis.batch.cases import MeasuredRecording
from gnssrx.analysis.measurement.tap_means import TAP_COLUMN_PATTERN, TAP_PARTS
from gnssrx.analysis.measurement.windowing import KEY_COLUMNS
from gnssrx.core.display import Displayable, Summary
from gnssrx.core.errors import GnssrxError
from gnssrx.core.recording import PathLike
from gnssrx.ingest.tables.observables import write_table

if TYPE_CHECKING:
    import xarray as xr

FORMAT_VERSION = 1

_TABLE_FILE, _ARRAY_FILE = "windows.parquet", "windows.npz"
_TEXT_COLUMNS = ("recording", "session", "sky", "satellite", "signal", "class", "condition", "phase")
_GAIN_INVARIANT_OBSERVABLES = ("cn0_dbhz", "sqm_imbalance", "sqm_ratio", "carrier_lock", "quadrature_ratio")


@dataclass(frozen=True, repr=False)
class Windows(Displayable):
    """One row for each window of each satellite and signal. Taps are in the file's units, and NaN where absent.

    Attributes:
        table: Labels and observables. `class` is missing in guard intervals.
        taps: The coherent mean of each tap with the data symbols removed, as [row, tap]. A signal at another Doppler
            averages to zero in it.
        tap_offsets_chips: The offset of each tap. Positive is late.
        tap_power: The mean squared magnitude of each tap, shaped like `taps`. It includes the noise, and shows a
            second signal within a few hundred hertz of the tracked one.
    """

    table: pd.DataFrame
    taps: NDArray[np.complex64]
    tap_offsets_chips: NDArray[np.float64]
    tap_power: NDArray[np.float32]

    def take(self, rows: Any) -> Windows:
        """Return the windows that `rows`, a mask or an array of indices, selects."""
        table = self.table.iloc[rows].reset_index(drop=True)
        return Windows(table, self.taps[rows], self.tap_offsets_chips, self.tap_power[rows])

    def iterate_recordings(self) -> Iterator[Windows]:
        """Yield the windows of each recording, in row order."""
        return (self.take(rows) for rows in self.table.groupby("recording", sort=False).indices.values())

    def to_dataframe(self) -> pd.DataFrame:
        """Return `table` with two columns per tap, such as "tap_0.5" (complex) and "tap_power_0.5"."""
        columns = {
            f"{prefix}_{offset_chips:g}": values[:, index]
            for prefix, values in (("tap", self.taps), ("tap_power", self.tap_power))
            for index, offset_chips in enumerate(self.tap_offsets_chips)
        }
        return pd.concat([self.table, pd.DataFrame(columns, self.table.index)], axis=1)

    def to_xarray(self) -> xr.Dataset:
        """Return the columns along `row`; `taps` and `tap_power` also have the dimension `tap_offset_chips`."""
        dimensions = ("row", "tap_offset_chips")
        dataset = self.table.astype(dict.fromkeys(_TEXT_COLUMNS, object)).rename_axis("row").to_xarray()
        dataset = dataset.assign(taps=(dimensions, self.taps), tap_power=(dimensions, self.tap_power))
        return dataset.assign_coords(tap_offset_chips=self.tap_offsets_chips)

    def summarise(self) -> Summary:
        facts = {"rows": len(self.table), "taps": len(self.tap_offsets_chips)}
        counts = self.table.groupby(["recording", "class"], observed=True).size()
        return Summary("Windows", facts, ("recording", "class", "rows"), [(*key, n) for key, n in counts.items()])


type FeatureFunction = Callable[[Windows], Any]
"""Maps one recording's windows to an array or a DataFrame with one row for each. A row with NaN is not scored."""


def build_windows(members: Sequence[MeasuredRecording]) -> Windows:
    """Return the labelled satellite rows of all `members`."""
    table = pd.concat(map(_build_satellite_rows, members), ignore_index=True)
    table = table.astype(dict.fromkeys(_TEXT_COLUMNS, "category"))
    tap_columns = {name: match["offset"] for name in table if (match := TAP_COLUMN_PATTERN.fullmatch(name))}
    offsets = sorted(set(tap_columns.values()), key=float)
    real, imaginary, power = (
        table[[f"tap_{part}:{offset}" for offset in offsets]].to_numpy(np.float32) for part in TAP_PARTS
    )
    taps = (real + 1j * imaginary).astype(np.complex64)
    return Windows(table.drop(columns=list(tap_columns)), taps, np.array(offsets, float), power)


def write_windows(windows: Windows, output_directory: Path) -> None:
    """Write the table of `windows` as Parquet, and its arrays as .npz, into `output_directory`."""
    write_table(windows.table, output_directory / _TABLE_FILE, "windows")
    arrays = {name: getattr(windows, name) for name in ("taps", "tap_offsets_chips", "tap_power")}
    np.savez(output_directory / _ARRAY_FILE, allow_pickle=False, format_version=FORMAT_VERSION, **arrays)


def read_windows(directory: PathLike) -> Windows:
    """Return the windows that `batch` wrote. `tap_power` is NaN if the file has none.

    Args:
        directory: The batch's output directory.
    """
    try:
        with np.load(Path(directory, _ARRAY_FILE)) as arrays:
            if (version := arrays["format_version"]) != FORMAT_VERSION:
                raise ValueError(f"they have format version {version}, and this gnssrx reads {FORMAT_VERSION}")
            taps, table = arrays["taps"], pd.read_parquet(Path(directory, _TABLE_FILE))
            tap_power = arrays.get("tap_power", np.full(taps.shape, np.nan, np.float32))
            return Windows(table, taps, arrays["tap_offsets_chips"], tap_power)
    except (OSError, ValueError, KeyError) as error:
        raise GnssrxError(f"{directory}: its windows cannot be read ({error}). Run `gnssrx batch` again.") from None


def list_default_features(windows: Windows) -> list[str]:
    """Return the observables that do not depend on a file's gain, and that every recording in `windows` has."""
    is_present = windows.table.reindex(columns=_GAIN_INVARIANT_OBSERVABLES).notna()
    in_all_recordings = is_present.groupby(windows.table["recording"]).any().all()
    return list(in_all_recordings.index[in_all_recordings])


def compute_features(windows: Windows, features: FeatureFunction) -> pd.DataFrame:
    """Apply `features` to each recording of `windows`, and return one validated row per window."""
    parts = [_validate_features(features(part), part) for part in windows.iterate_recordings()]
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()


def _build_satellite_rows(member: MeasuredRecording) -> pd.DataFrame:
    """Each row also gets the values of its satellite, of its band's front end and of the whole receiver."""
    recording, table = member.recording, member.table.assign(band=member.table["signal"].str[:1])
    is_satellite = table["satellite"].str.len() > 1
    is_signal = is_satellite & (table["signal"] != "")
    rows = table[is_signal]
    for name in member.table.columns.drop(KEY_COLUMNS):
        if len(geometry := table.loc[is_satellite & ~is_signal, ["time_s", "satellite", name]].dropna()):
            rows = rows.drop(columns=name).merge(geometry, "left", ["time_s", "satellite"])
        elif len(shared := table.loc[~is_satellite, ["time_s", "band", name]].dropna()):
            keys = ["time_s", "band"] if (shared["band"] != "").any() else ["time_s"]
            rows = rows.drop(columns=name).join(shared.groupby(keys)[name].mean(), on=keys)
    if any(map(TAP_COLUMN_PATTERN.fullmatch, rows)):
        rows["share_locked"] = rows["carrier_lock"]
    identifiers = pd.DataFrame(
        {
            "recording": recording.name,
            "session": recording.session,
            "sky": recording.base_scenario,
            "sky_time_s": rows["time_s"] + recording.scenario_offset_s,
        }
    )
    labels = member.labels.loc[rows["time_s"]].set_axis(rows.index)
    return pd.concat([identifiers, rows[KEY_COLUMNS], labels, rows.drop(columns=[*KEY_COLUMNS, "band"])], axis=1)


def _validate_features(values: Any, windows: Windows) -> pd.DataFrame:
    subject, row_count = f"For {windows.table['recording'].iloc[0]}, `features`", len(windows.table)
    try:
        table = pd.DataFrame(dict(values) if isinstance(values, Mapping) else values).reset_index(drop=True)
        if any(dtype.kind == "c" for dtype in table.dtypes):
            raise TypeError("they are complex")
        table = table.astype(float).rename(columns=str)
    except (TypeError, ValueError) as error:
        raise GnssrxError(f"{subject} did not return a table of real numbers ({error}).") from None
    if len(table) != row_count:
        raise GnssrxError(f"{subject} returned {len(table)} rows for {row_count} windows. Return one row per window.")
    return table
