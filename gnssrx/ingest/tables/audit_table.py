"""The table that an audit reads: one row per case, with `score`, `label`, `session` and any nuisance columns."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gnssrx.core.errors import GnssrxError
from gnssrx.ingest.separators import normalise_column_name
from gnssrx.ingest.tables.score_table import (
    NOMINAL,
    STRENGTH,
    ScoreSource,
    load_table,
    normalise_label,
    parse_labels,
    parse_numbers,
    select_reference,
)

TRAIN, DEVELOPMENT, TEST, SHIFTED = "train", "development", "test", "shifted"

MAX_NUISANCE_COUNT = 30
MAX_SESSION_COUNT = 5000
MAX_RUN_COUNT = 2000

_NUMERIC_COLUMNS = ("score", "threshold", "time_s", STRENGTH)
_DEFAULTS = {"detector": "detector", "seed": "1", "split": TEST}
# These identify a case or repeat its label, so they predict the label without being shortcuts.
_IDENTIFIER_COLUMNS = ("id", "index", "row", "record", "pair", "class")
_SPLIT_SYNONYMS = dict.fromkeys(("dev", "val", "valid", "validation"), DEVELOPMENT)
_SPLIT_SYNONYMS |= {"training": TRAIN, "testing": TEST}
_BINARY_LABELS = dict.fromkeys(("0", "false", "no", "negative", "-1"), False)
_BINARY_LABELS |= dict.fromkeys(("1", "true", "yes", "positive"), True)
_NEGATIVE_CLASSES = (NOMINAL, "clean", "normal", "genuine", "authentic", "benign")


@dataclass(frozen=True)
class AuditTable:
    """Validated `rows`, with `label` as booleans and with defaults for `detector`, `seed` and `split`."""

    name: str
    rows: pd.DataFrame
    nuisances: list[str]
    notes: list[str]


def read_audit_table(
    source: ScoreSource, nuisances: Sequence[str] | None = None, reference: str | None = None
) -> AuditTable:
    """Read an audit table, or a score table with `class` in place of `label`.

    Args:
        source: A file or a DataFrame.
        nuisances: The nuisance columns; by default all that have no other meaning.
        reference: The condition of a score table that is the test split. The others are shifted splits.
    """
    name, table = load_table(source, ("score", "session"), numbers=_NUMERIC_COLUMNS, optional=None)
    notes: list[str] = []
    if "label" not in table:
        if "class" not in table:
            raise GnssrxError(f"{name} has no column label or class. It has {', '.join(table)[:200]}.")
        table = table.rename(columns={"class": "label"})
        if "condition" in table and "split" not in table:
            table, notes, reference = *_convert_conditions_to_splits(name, table, reference), None
    if reference is not None:
        raise GnssrxError(f"`reference` requires the columns class and condition, and neither label nor split: {name}.")
    return _validate_table(name, table, nuisances, notes)


def build_case_table(case_count: int, columns: Mapping[str, Any], nuisances: Any) -> AuditTable:
    """Return the table of `case_count` unscored cases, from an array for each of `columns` and of `nuisances`."""
    if nuisances is not None and not isinstance(nuisances, pd.DataFrame | Mapping):
        raise GnssrxError("With a detector, `nuisances` must be a DataFrame, or a dict of columns.")
    extra = {} if nuisances is None else {normalise_column_name(name): values for name, values in nuisances.items()}
    if reserved := extra.keys() & {"label", "session", "row", *_NUMERIC_COLUMNS, *_DEFAULTS}:
        raise GnssrxError(f"A nuisance cannot be called {min(reserved)}. Rename it.")
    arrays = {**columns, **extra}
    for name, values in arrays.items():
        if np.shape(values) != (case_count,):
            raise GnssrxError(f"`features` has {case_count} rows, but {name} has the shape {np.shape(values)}.")
    table = pd.DataFrame({name: pd.Series(values).reset_index(drop=True) for name, values in arrays.items()})
    return _validate_table("The cases", table, list(extra), [])


def _convert_conditions_to_splits(
    name: str, table: pd.DataFrame, requested: str | None
) -> tuple[pd.DataFrame, list[str]]:
    table = table.assign(condition=parse_labels(name, table["condition"]))
    reference, shifted, notes = select_reference(table, requested)
    splits = {reference: TEST} | {condition: f"{SHIFTED}: {condition}" for condition in shifted}
    table = table.assign(split=table["condition"].map(splits)).dropna(subset="split")  # drops the probe conditions
    notes.append(f"The {TEST} split is the reference condition, {reference}.")
    return table.drop(columns=["condition", STRENGTH], errors="ignore").reset_index(drop=True), notes


def _validate_table(
    name: str, table: pd.DataFrame, requested_nuisances: Sequence[str] | None, notes: list[str]
) -> AuditTable:
    rows = pd.DataFrame({each: parse_numbers(name, table[each]) for each in ("score", "time_s") if each in table})
    rows["label"], label_notes = _parse_binary_labels(name, table["label"])
    rows["session"] = parse_labels(name, table["session"])
    if "threshold" in table:
        rows["threshold"] = pd.to_numeric(table["threshold"], errors="coerce")
    for column, default in _DEFAULTS.items():
        if column in table:
            rows[column] = parse_labels(name, table[column])
        else:
            rows[column] = pd.Categorical.from_codes(np.zeros(len(table), np.int8), [default])
    splits = rows["split"].map(lambda split: _SPLIT_SYNONYMS.get(normalise_label(split), normalise_label(split)))
    rows["split"] = splits.astype("category")
    other_columns = table[[column for column in table if column not in rows]]
    nuisances, nuisance_notes = _select_nuisances(name, other_columns, requested_nuisances)
    for count, limit, subject in (
        (len(rows["session"].cat.categories), MAX_SESSION_COUNT, "sessions"),
        (rows.groupby(list(_DEFAULTS), observed=True).ngroups, MAX_RUN_COUNT, "(detector, seed, split) combinations"),
        (len(nuisances), MAX_NUISANCE_COUNT, "nuisance columns"),
    ):
        if count > limit:
            raise GnssrxError(f"{name} has {count} {subject}, and the limit is {limit}. Merge them, or choose fewer.")
    for column in nuisances:
        values = table[column]
        if pd.api.types.is_numeric_dtype(values):
            rows[column] = values.astype(float).replace([np.inf, -np.inf], np.nan)
        else:
            rows[column] = values.astype("category").map(normalise_label, na_action="ignore").astype("category")
    return AuditTable(name, rows, nuisances, notes + label_notes + nuisance_notes)


def _select_nuisances(name: str, others: pd.DataFrame, requested: Sequence[str] | None) -> tuple[list[str], list[str]]:
    if requested is not None:
        names = list(dict.fromkeys(map(normalise_column_name, requested)))
        if missing := [column for column in names if column not in others]:
            raise GnssrxError(f"{name} has no nuisance {missing[0]}. Its other columns: {', '.join(others) or 'none'}.")
        return names, []
    identifiers = [
        column
        for column, values in others.items()
        if column in _IDENTIFIER_COLUMNS
        or column.startswith("unnamed")
        or (not pd.api.types.is_numeric_dtype(values) and values.nunique() > max(len(values) / 2, 20))
    ]
    notes = [f"Treated as case identifiers, not as `nuisances`: {', '.join(identifiers)}."] if identifiers else []
    return [column for column in others if column not in identifiers], notes


def _parse_binary_labels(name: str, cells: pd.Series) -> tuple[pd.Series, list[str]]:
    """Return which rows are positives, from 0 and 1, from words for those, or from class names."""
    labels = parse_labels(name, cells)
    keys = [re.sub(r"^\+|[.,]0+$", "", normalise_label(label)) for label in labels.cat.categories]
    listed, notes = ", ".join(keys[:6]), []
    if len(keys) == 1:
        raise GnssrxError(f"{name} has only one label, {listed}. An audit requires positives and negatives.")
    if all(key in _BINARY_LABELS for key in keys) and not {"-1", "0"} <= set(keys):
        is_positive = [_BINARY_LABELS[key] for key in keys]
    elif any(key in _NEGATIVE_CLASSES for key in keys) and not any(key in _BINARY_LABELS for key in keys):
        is_positive = [key not in _NEGATIVE_CLASSES for key in keys]
        notes.append(f"Positive labels: {', '.join([key for key in keys if key not in _NEGATIVE_CLASSES][:9])}.")
    else:
        is_positive = []
    if len(set(is_positive)) < 2:
        raise GnssrxError(f"{name} has the labels {listed}. Use 0 and 1, or {NOMINAL} and the names of impairments.")
    return pd.Series(np.take(is_positive, labels.cat.codes), cells.index), notes
