"""`audit`: the entry point for the fixture, a table and an estimator."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gnssrx.analysis.audit.estimator import audit_estimator
from gnssrx.analysis.audit.evaluation import Audit
from gnssrx.analysis.audit.experiment import audit_fixture
from gnssrx.analysis.audit.table import audit_table
from gnssrx.analysis.stats.splits import resolve_seeds
from gnssrx.core.errors import GnssrxError
from gnssrx.core.recording import PathLike
from gnssrx.ingest.artifact import write_artifact
from gnssrx.ingest.outputs import OutputTransaction
from gnssrx.ingest.tables.audit_table import build_case_table, read_audit_table
from gnssrx.ingest.tables.delimited import write_columns


def audit(
    source: Any = None,
    features: Any = None,
    labels: ArrayLike | None = None,
    sessions: ArrayLike | None = None,
    *,
    nuisances: pd.DataFrame | Mapping[str, ArrayLike] | Sequence[str] | str | None = None,
    split: ArrayLike | None = None,
    time_s: ArrayLike | None = None,
    twins: Mapping[str, Any] | None = None,
    reference: str | None = None,
    seeds: int | Sequence[int] = 5,
    false_alarm: float = 0.05,
    unit: str = "case",
    output: PathLike | None = None,
    force: bool = False,
) -> Audit:
    """Audit a detector for shortcuts and threshold drift.

    Args:
        source: None runs the paper's experiment on its synthetic fixture. A file or DataFrame is a table of score,
            label and session, or a score table such as a batch's. A scikit-learn estimator, or any object with `fit`
            and `score`, is trained on the next three arguments.
        features: With a detector, one row per case.
        labels: With a detector, 0 and 1, or class names, of which "nominal" is the negative.
        sessions: With a detector, each case's recording, day or site.
        nuisances: With a table, the columns to check; by default all others. With a detector, a table of them.
        split: With a detector, each case's role: train, development, test or shifted.
        time_s: With a detector, each case's time.
        twins: With a detector, for each nuisance, the features of the same cases with only that nuisance changed.
        reference: With a score table, the condition on which thresholds are frozen; by default as in `forecast_gap`.
        seeds: A count, or a list of seeds.
        false_alarm: The target rate at which thresholds are frozen.
        unit: What one case is, such as "second".
        output: A directory for audit.json and the scores.
        force: Replace existing results in `output`.
    """
    seeds = resolve_seeds(seeds)
    if not 0 < false_alarm < 0.5:
        raise GnssrxError(f"Invalid false_alarm={false_alarm}: expected a rate above 0 and below 0.5, such as 0.05.")
    is_table = isinstance(source, str | os.PathLike | pd.DataFrame)
    if source is None or is_table:
        if any(each is not None for each in (features, labels, sessions, split, time_s, twins)):
            raise GnssrxError("`features`, `labels`, `sessions`, `split`, `time_s` and `twins` require a detector.")
        if nuisances is not None and (source is None or not isinstance(nuisances, Sequence)):
            raise GnssrxError("Without a detector, `nuisances` must name columns of a table of scores.")
    elif features is None or labels is None or sessions is None:
        raise GnssrxError("A detector requires data: audit(detector, features, labels, sessions).")
    if reference is not None and not is_table:
        raise GnssrxError(f"reference={reference!r} requires a table of scores.")
    with OutputTransaction(force=force, inputs=[source] if isinstance(source, str | os.PathLike) else []) as outputs:
        output_directory = outputs.claim_directory(output)
        if source is None:
            result = audit_fixture(seeds, false_alarm)
        elif is_table:
            names = [nuisances] if isinstance(nuisances, str) else None if nuisances is None else list(nuisances)
            result = audit_table(read_audit_table(source, names, reference), false_alarm, unit)
        else:
            count, columns = len(features), {"label": labels, "session": sessions, "split": split, "time_s": time_s}
            cases = build_case_table(count, {key: each for key, each in columns.items() if each is not None}, nuisances)
            twin_rows = {name: _convert_to_rows(name, each, count) for name, each in (twins or {}).items()}
            rows = _convert_to_rows("features", features, count)
            result = audit_estimator(source, rows, cases, twin_rows, seeds, false_alarm, unit)
        if output_directory is not None:
            write_artifact(result.artifact, output_directory)
            if not is_table:  # A table's scores are the user's own file, which may be in this directory.
                write_columns(result.scores.astype({"label": int}), output_directory / "scores.csv")
            if result.records is not None:
                write_columns(result.records, output_directory / "records.csv")
    return result


def _convert_to_rows(name: str, features: Any, row_count: int) -> Any:
    """Return `features` as a DataFrame or an array of at least two dimensions, which a mask can index."""
    if len(features) != row_count:
        raise GnssrxError(f"`twins` has {len(features)} rows for {name}, but `features` has {row_count}.")
    if isinstance(features, pd.DataFrame):
        return features
    array = np.asarray(features)
    return array[:, None] if array.ndim == 1 else array
