"""Tables of detector scores: one row per case, with `detector`, `class`, `condition` and `score`."""

import logging
import os
import unicodedata
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from gnssrx.core.errors import GnssrxError
from gnssrx.core.recording import PathLike
from gnssrx.ingest.separators import normalise_column_name
from gnssrx.ingest.tables.delimited import read_columns, write_columns

NOMINAL = "nominal"
"""The class of the negatives."""

STRENGTH = "relative_strength"
"""An optional column, in which 1 marks the reference condition and a value below 1 a probe. Other rows are empty."""

COLUMNS = ("detector", "class", "condition", "score")
OPTIONAL_COLUMNS = ("session", "time_s", STRENGTH)
_NUMERIC_COLUMNS = ("score", "time_s", STRENGTH)

type ScoreSource = PathLike | pd.DataFrame


def read_scores(source: ScoreSource | Sequence[PathLike]) -> pd.DataFrame:
    """Return a validated score table, with categorical labels and lower-case classes.

    Args:
        source: A DataFrame, a delimited text file ("-" is standard input), or several files to concatenate.
    """
    if isinstance(source, list | tuple) and source:
        tables = [read_scores(each) for each in source]
        if len({tuple(table.columns.drop(STRENGTH, errors="ignore")) for table in tables}) != 1:
            raise GnssrxError("The score tables must all have, or all lack, the columns session and time_s.")
        return tables[0] if len(tables) == 1 else read_scores(pd.concat(tables, ignore_index=True))
    name, table = load_table(source, COLUMNS, numbers=_NUMERIC_COLUMNS, optional=OPTIONAL_COLUMNS)
    for column in list(table):
        if column in _NUMERIC_COLUMNS:
            table[column] = parse_numbers(name, table[column], allow_empty=column == STRENGTH)
        else:
            table[column] = parse_labels(name, table[column])
    table["class"] = table["class"].cat.rename_categories(normalise_label)
    return table[[column for column in COLUMNS + OPTIONAL_COLUMNS if column in table]]


def write_scores(table: pd.DataFrame, path: PathLike) -> None:
    """Validate a score table as `read_scores` does, and write its columns as CSV.

    Args:
        table: One row per case.
        path: The file to write; "-" is standard output.
    """
    write_columns(read_scores(table), path)


def get_condition_strengths(table: pd.DataFrame) -> dict[str, float]:
    """Return the `relative_strength` of each condition of `table` that has one."""
    if STRENGTH not in table:
        return {}
    ranges = table.groupby("condition", observed=True)[STRENGTH].agg(["min", "max"]).dropna()
    for condition, (low, high) in ranges.iterrows():
        if not 0 < low == high <= 1:
            raise GnssrxError(
                f"Invalid {STRENGTH} from {low:g} to {high:g} in condition {condition}: expected one value in (0, 1]."
            )
    return dict(ranges["min"].items())


def find_condition(parameter: str, name: object, conditions: Sequence[str]) -> str:
    """Return the one of `conditions` that is a spelling of `name`. The error refers to the argument `parameter`."""
    for condition in conditions:
        if normalise_label(condition) == normalise_label(name):
            return condition
    raise GnssrxError(f"No condition is called {name}. Choose `{parameter}` from {', '.join(conditions[:12])}.")


def select_reference(
    table: pd.DataFrame, requested: str | None, probes: Collection[str] = ()
) -> tuple[str, list[str], list[str]]:
    """Return the reference condition of `table`, the shifted conditions, and a note if the choice was arbitrary.

    The reference is `requested`, else the condition whose `relative_strength` is 1, else the one called "reference",
    else the first. Conditions in `probes`, and those with a lower strength, are neither reference nor shifted.
    """
    strengths = get_condition_strengths(table)
    conditions = [
        name for name in table["condition"].cat.categories if name not in probes and strengths.get(name, 1) == 1
    ]
    if not conditions:
        raise GnssrxError("Every condition is a probe, so none is left as the reference.")
    if requested is not None:
        preferred = [find_condition("reference", requested, conditions)]
    else:
        preferred = [name for name in conditions if name in strengths]
        preferred += [name for name in conditions if normalise_label(name) == "reference"]
    reference, notes = (preferred or conditions)[0], []
    if not preferred and len(conditions) > 1:
        notes.append(
            f"The reference is {reference}, the first condition in the table. Choose another with `reference`."
        )
    return reference, [name for name in conditions if name != reference], notes


def load_table(
    source: ScoreSource, required: Sequence[str], *, numbers: Collection[str], optional: Collection[str] | None
) -> tuple[str, pd.DataFrame]:
    """Return a name for messages, and the `required` and non-empty `optional` columns (None is all) of `source`."""
    if isinstance(source, pd.DataFrame):
        name, table = "The table", source.rename(columns=normalise_column_name).reset_index(drop=True)
        if missing := [column for column in required if column not in table]:
            raise GnssrxError(f"{name} has no column {', '.join(missing)}. It needs {', '.join(required)}.")
        if table.columns.has_duplicates:
            raise GnssrxError(f"{name} has two columns called {table.columns[table.columns.duplicated()][0]}.")
        if table.empty:
            raise GnssrxError(f"{name} has no rows.")
    elif isinstance(source, str | os.PathLike):
        name, table = str(source), read_columns(source, required, numbers=numbers, optional=optional)
    else:
        raise GnssrxError(f"Invalid score table {source!r:.60}: expected a path or a DataFrame.")
    extra = [column for column in table if column not in required and (optional is None or column in optional)]
    non_empty = [column for column in extra if not (table[column].isna() | (table[column] == "")).all()]
    return name, table[[*required, *non_empty]].copy(deep=False)


def parse_numbers(table_name: str, cells: pd.Series, *, allow_empty: bool = False) -> pd.Series:
    """Return `cells` as floats. Raise at the first that is not finite, unless it is empty and `allow_empty` is set."""
    values = cells if cells.dtype == float else pd.to_numeric(cells, errors="coerce").astype(float)
    if len(invalid_rows := np.flatnonzero(np.isinf(values) if allow_empty else ~np.isfinite(values))):
        kind = "infinite" if np.isinf(values.iloc[invalid_rows[0]]) else "empty or NaN"
        raise GnssrxError(
            f"{table_name}: {cells.name} is {kind} in row {invalid_rows[0] + 1} ({len(invalid_rows)} rows are not "
            "finite numbers). Correct those rows, or remove them if they are not cases."
        )
    return values


def normalise_label(label: object) -> str:
    """Return `label` without differences of letter case, character width, spacing or a final full stop."""
    return " ".join(unicodedata.normalize("NFKC", str(label)).casefold().split()).removesuffix(".")


def parse_labels(table_name: str, cells: pd.Series) -> pd.Series:
    """Return `cells` as categories in order of appearance, merging those that `normalise_label` makes equal."""
    if isinstance(cells.dtype, pd.CategoricalDtype):  # whose codes need not be expanded to 64 bits
        labels = cells.unique()
        new_codes = np.zeros(len(cells.cat.categories) + 1, labels.codes.dtype)
        new_codes[labels.codes] = np.arange(len(labels))
        codes = new_codes[cells.cat.codes.to_numpy()]
    else:
        codes, labels = pd.factorize(cells, use_na_sentinel=False)
    spellings = ["" if pd.isna(label) else " ".join(str(label).split()) for label in labels]
    if "" in spellings:
        row = np.argmax(codes == spellings.index(""))
        raise GnssrxError(f"{table_name}: {cells.name} is empty in row {row + 1}. Every row needs a value.")
    first_spellings: dict[str, str] = {}
    merged_codes, names = pd.factorize(
        pd.Series([first_spellings.setdefault(normalise_label(text), text) for text in spellings])
    )
    if len(names) < len(set(spellings)):
        logging.getLogger(__name__).info(
            f"{table_name}: values of {cells.name} that differ only in spelling were merged."
        )
    merged_codes = merged_codes.astype(np.min_scalar_type(-len(names) - 1))
    return pd.Series(pd.Categorical.from_codes(merged_codes[codes], names, validate=False), cells.index)
