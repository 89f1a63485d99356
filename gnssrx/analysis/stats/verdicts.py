"""Verdicts on claims, as artifacts store them.

A status is "supported", "refuted", "underpowered" (too little data to decide) or "untestable" (nothing to compare).
"""

from collections.abc import Mapping
from typing import Any

type Verdict = dict[str, Any]

SIGNIFICANCE = 0.05

_MIN_PAIR_COUNT = 30  # The paper calls 20 detector-class pairs underpowered, and evaluates 50.


def make_verdict(claim: str, status: str, evidence: str, **statistics: Any) -> Verdict:
    """Return one entry of an artifact's `verdicts`, with `statistics` as further keys."""
    return {"claim": claim, "status": status, "evidence": evidence, **statistics}


def mark_underpowered(verdict: Verdict, reason: str) -> Verdict:
    """Return `verdict` as underpowered for `reason`, with its original status in the evidence."""
    if verdict["status"] not in ("supported", "refuted"):
        return verdict
    evidence = f"{verdict['evidence']} That would be {verdict['status']}. {reason}"
    return verdict | {"status": "underpowered", "evidence": evidence}


def evaluate_predictability(claim: str, results: Mapping[str, Mapping[str, Any] | None], pair_count: int) -> Verdict:
    """Refute `claim` if any cross-validation in `results` lacks a positive R² at a permutation p under 0.05.

    With a `pair_count` under 30 detector-class pairs, such a result is underpowered instead.
    """
    status_by_axis, evidence = {}, []
    for axis, result in results.items():
        if result is None:
            status_by_axis[axis] = "untestable"
            evidence.append(f"By {axis}: too few groups or gaps to cross-validate.")
            continue
        if result["r2"] > 0 and result["p"] < SIGNIFICANCE:
            status_by_axis[axis] = "supported"
        else:
            status_by_axis[axis] = "refuted" if pair_count >= _MIN_PAIR_COUNT else "underpowered"
        evidence.append(f"By {axis}: R² {result['r2']:.2f}, p {result['p']:.2g}.")
    statuses = set(status_by_axis.values())
    if "underpowered" in statuses:
        evidence.append(f"There are {pair_count} detector-class pairs, and a refutation requires {_MIN_PAIR_COUNT}.")
    status = "refuted" if "refuted" in statuses else statuses.pop() if len(statuses) == 1 else "underpowered"
    return make_verdict(claim, status, " ".join(evidence), axes=status_by_axis)
