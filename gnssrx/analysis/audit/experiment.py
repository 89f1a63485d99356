"""The paper's experiment: five detectors on the fixture, and on its defective copy."""

import collections
import importlib.util
from collections.abc import Callable, Sequence
from typing import Any

import joblib
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from gnssrx.analysis.audit import verdicts
from gnssrx.analysis.audit.envelope import compute_envelope
from gnssrx.analysis.audit.evaluation import Audit, evaluate_scores
from gnssrx.analysis.audit.feature_sets import FEATURE_SETS, make_logistic_detector
from gnssrx.analysis.audit.fixture import NUISANCES, REVISION, Sequences, draw_nuisance_twins, draw_records, render
from gnssrx.analysis.audit.folds import check_session_splits
from gnssrx.analysis.audit.metrics import compute_auroc
from gnssrx.analysis.audit.shortcuts import compute_twin_changes, run_nuisance_only_check
from gnssrx.analysis.detectors import train_detector
from gnssrx.analysis.stats.metrics import Floats
from gnssrx.ingest.artifact import create_artifact
from gnssrx.ingest.tables.audit_table import SHIFTED, TEST, TRAIN

type Checks = dict[str, list[dict[str, Any]]]
"""Records by the artifact key under which they are stored."""

type Scorer = Callable[[Sequences], Floats]

NETWORK = "sequence"
NETWORK_STEP_COUNT = 1000

_MAX_WORKER_COUNT = 5  # Each is a process of about 600 MB.


def audit_fixture(seeds: Sequence[int], false_alarm: float) -> Audit:
    """Run every detector and check for each of `seeds`. Checks that retrain the network use the first seed only."""
    has_torch = importlib.util.find_spec("torch") is not None
    names = [*FEATURE_SETS, NETWORK] if has_torch else list(FEATURE_SETS)
    parallel = joblib.Parallel(min(len(seeds), joblib.cpu_count(), _MAX_WORKER_COUNT), return_as="generator")
    outcomes = parallel(joblib.delayed(_run_seed)(seed, names, seed == seeds[0]) for seed in seeds)
    scored, records, seed_checks = zip(*tqdm(outcomes, "Auditing", len(seeds), disable=None, leave=False), strict=True)
    checks = {key: [row for each in seed_checks for row in each[key]] for key in seed_checks[0]}
    shortcuts = {kind: checks.pop(f"{kind} shortcut") for kind in ("sound", "defective")}
    scores, results = evaluate_scores(pd.concat(scored), NUISANCES, false_alarm, "sequence")
    runs, twins = pd.DataFrame(results["runs"]), pd.DataFrame(checks["twins"]).groupby("detector", sort=False)
    results["summary"]["shortcut_flagged"] = {
        kind: verdicts.get_majority_flag(each) for kind, each in shortcuts.items()
    }
    results["verdicts"] = {
        "H1": verdicts.evaluate_network_advantage(runs),
        "H2": verdicts.evaluate_combined_features(pd.DataFrame(checks["envelope"])),
        "H3": verdicts.evaluate_calibration_shift(runs),
        **{f"Labels of the {kind} set": verdicts.evaluate_shortcuts(each) for kind, each in shortcuts.items()},
        "Split": verdicts.evaluate_split_leakage(pd.DataFrame(checks["splits"])),
        **results["verdicts"],
        **{f"Twins of {name}": verdicts.evaluate_twins(changes) for name, changes in twins},
    }
    if not has_torch:
        results["notes"].append("The sequence network was omitted. Add it with: pip install 'gnssrx[neural]'")
    configuration = {"source": "fixture", "revision": REVISION, "seeds": seeds, "false_alarm": false_alarm}
    configuration |= {"detectors": names, "network_steps": NETWORK_STEP_COUNT}
    artifact = create_artifact("audit", configuration, results | {"shortcuts": shortcuts} | checks)
    return Audit(artifact, scores, pd.concat(records, ignore_index=True))


def _run_seed(seed: int, names: Sequence[str], retrain_network: bool) -> tuple[pd.DataFrame, pd.DataFrame, Checks]:
    """Return one seed's scores, records and checks."""
    fixtures = {"sound": draw_records(seed), "defective": draw_records(seed, defective=True)}
    checks: Checks = collections.defaultdict(list)
    scored = []
    with threadpool_limits(1):  # The models are small, and the order of summation must not depend on the thread count.
        for kind, records in fixtures.items():
            check_session_splits(records)
            check = run_nuisance_only_check(records[records["split"] != SHIFTED], NUISANCES)
            checks[f"{kind} shortcut"] = [{"seed": seed} | check]
        replicate = Replicate(seed, NETWORK_STEP_COUNT, **fixtures)
        for name in names:
            scores, detector_checks = replicate.evaluate_detector(name, retrain=name != NETWORK or retrain_network)
            scored.append(scores)
            for key, rows in detector_checks.items():
                checks[key] += [{"detector": name, "seed": seed} | row for row in rows]
        checks["envelope"] = [{"seed": seed} | cell for cell in compute_envelope(fixtures["sound"])]
    return pd.concat(scored), pd.concat(records.assign(fixture=kind) for kind, records in fixtures.items()), checks


class Replicate:
    """One seed's sequences, rendered once for all detectors."""

    def __init__(self, seed: int, step_count: int, sound: pd.DataFrame, defective: pd.DataFrame) -> None:
        rng = np.random.default_rng([seed, 2])
        self.seed, self.step_count, self.records = seed, step_count, sound
        self.sound, self.defective = render(sound), render(defective)
        # Both fixtures have the same layout of sessions and labels.
        self.labels, self.splits = sound["label"].to_numpy(bool), sound["split"].to_numpy(str)
        test_records = sound[self.splits == TEST]
        self.label_flipped = render(test_records.assign(label=1 - test_records["label"]))
        self.twins = {name: render(records) for name, records in draw_nuisance_twins(test_records, rng).items()}
        self.random_splits = self.splits.copy()
        self.random_splits[self.splits != SHIFTED] = rng.permutation(self.splits[self.splits != SHIFTED])

    def evaluate_detector(self, name: str, *, retrain: bool) -> tuple[pd.DataFrame, Checks]:
        """Return a detector's probabilities outside training, and its checks. `retrain` adds those that train again."""
        score, is_unseen = self.train_scorer(name, self.sound, self.splits), self.splits != TRAIN
        rows = self.records.loc[is_unseen, ["seed", "session", "split", "pair", "label", *NUISANCES]]
        rows = rows.assign(detector=name, label=self.labels[is_unseen], score=score(self.sound[is_unseen]))
        test_scores = rows["score"][rows["split"] == TEST].to_numpy()
        twin_scores = {nuisance: score(sequences) for nuisance, sequences in self.twins.items()}
        label_change = float(np.mean(abs(score(self.label_flipped) - test_scores)))
        checks = {"twins": compute_twin_changes(test_scores, twin_scores, label_change)}
        if retrain:
            score_random = self.train_scorer(name, self.sound, self.random_splits)
            score_defective = self.train_scorer(name, self.defective, self.splits)
            checks["splits"] = [
                {
                    "held_out_sessions": self._compute_test_auroc(score, self.sound, self.splits),
                    "random_windows": self._compute_test_auroc(score_random, self.sound, self.random_splits),
                }
            ]
            checks["defective"] = [
                {
                    "auroc_on_defective": self._compute_test_auroc(score_defective, self.defective, self.splits),
                    "auroc_on_sound": self._compute_test_auroc(score_defective, self.sound, self.splits),
                }
            ]
        return rows, checks

    def train_scorer(self, name: str, sequences: Sequences, splits: NDArray[np.str_]) -> Scorer:
        """Train the detector `name` on those of `sequences` whose entry in `splits` is train."""
        if name == NETWORK:
            from gnssrx.analysis.audit.network import SequenceNetwork

            detector: Any = SequenceNetwork(self.seed, self.step_count)
        else:
            detector = make_logistic_detector(name)
        is_train = splits == TRAIN
        return train_detector(name, detector, sequences[is_train], self.labels[is_train], prefer_probabilities=True)

    def _compute_test_auroc(self, score: Scorer, sequences: Sequences, splits: NDArray[np.str_]) -> float:
        return compute_auroc(score(sequences[splits == TEST]), self.labels[splits == TEST])
