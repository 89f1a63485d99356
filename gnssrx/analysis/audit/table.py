"""The audit of a table of scores."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from gnssrx.analysis.audit.evaluation import Audit, evaluate_scores
from gnssrx.analysis.audit.folds import check_session_splits
from gnssrx.analysis.audit.shortcuts import run_nuisance_only_check
from gnssrx.analysis.audit.verdicts import evaluate_shortcuts, get_majority_flag
from gnssrx.core.errors import GnssrxError
from gnssrx.ingest.artifact import create_artifact
from gnssrx.ingest.tables.audit_table import TRAIN, AuditTable


def audit_table(table: AuditTable, false_alarm: float, unit: str) -> Audit:
    """Audit every detector of `table`, with thresholds at the rate `false_alarm` per `unit`."""
    try:
        for _, rows in table.rows.groupby(["detector", "seed"], observed=True):
            check_session_splits(rows)
        scores, results = evaluate_scores(table.rows, table.nuisances, false_alarm, unit)
    except GnssrxError as error:
        raise GnssrxError(f"{table.name}: {error}") from None
    results = add_shortcut_checks(scores, table.nuisances, results)
    results["notes"] = table.notes + results["notes"]
    configuration = {"source": "table", "false_alarm": false_alarm, "nuisances": table.nuisances, "cases": len(scores)}
    return Audit(create_artifact("audit", configuration, results), scores)


def add_shortcut_checks(scores: pd.DataFrame, nuisances: Sequence[str], results: dict[str, Any]) -> dict[str, Any]:
    """Return `results` with each detector's nuisance-only check. All seeds score the same cases, so one is used."""
    shortcuts = {
        name: [run_nuisance_only_check(rows[rows["seed"] == rows["seed"].iloc[0]], nuisances)]
        for name, rows in scores[scores["split"] != TRAIN].groupby("detector", observed=True, sort=False)
    }
    flags = {name: get_majority_flag(checks) for name, checks in shortcuts.items()}
    verdicts = {f"Labels for {name}": evaluate_shortcuts(checks) for name, checks in shortcuts.items()}
    return results | {
        "summary": results["summary"] | {"shortcut_flagged": flags},
        "verdicts": verdicts | results["verdicts"],
        "shortcuts": shortcuts,
    }
