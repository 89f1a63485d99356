"""`study`: the paper's experiment, on modelled observables or through the receiver."""

from collections.abc import Mapping, Sequence
from typing import Any

from threadpoolctl import threadpool_limits

from gnssrx.analysis.corpus import CLASSES, OBSERVABLES, ORACLE, SEVERITIES
from gnssrx.analysis.panel import Member, build_default_panel
from gnssrx.analysis.stats.ridge import PERMUTATION_COUNT
from gnssrx.analysis.stats.splits import resolve_seeds
from gnssrx.analysis.study.assess import BOOTSTRAP_DRAW_COUNT, Study, assess
from gnssrx.analysis.study.grid import Design
from gnssrx.analysis.study.simulated import PROBES, REFERENCE, simulate_scores
from gnssrx.core.errors import GnssrxError
from gnssrx.core.recording import PathLike
from gnssrx.ingest.artifact import write_artifact
from gnssrx.ingest.outputs import OutputTransaction

_MAX_TOTAL_CASE_COUNT = 20_000_000
_DRAW_COUNT_RANGE = (20, 20_000)
_SCENE_COUNT_RANGE = (2, 1000)
_MIN_SPLIT_SIZE = 5


def study(
    output: PathLike | None = None,
    *,
    seeds: int | Sequence[int] = 5,
    cases: int | None = None,
    severities: Sequence[float] = SEVERITIES,
    train_share: float | None = None,
    detectors: Mapping[str, Any] | None = None,
    permutations: int = PERMUTATION_COUNT,
    draws: int = BOOTSTRAP_DRAW_COUNT,
    signal_level: bool = False,
    scenes: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    force: bool = False,
) -> Study:
    """Run the optimism-gap study.

    Args:
        output: A directory for study.json.
        seeds: A count, or a list of seeds.
        cases: Cases per class and condition; 400 by default.
        severities: The shifted conditions, each between 0 and 1.
        train_share: Fraction of the reference corpus to train on; 0.7 by default.
        detectors: Further detectors by name: objects with `fit` and `score` or scikit-learn estimators, which get a
            DataFrame of the observables, or `Member` records, which choose their columns.
        permutations: Size of each permutation null.
        draws: Size of each bootstrap.
        signal_level: Simulate samples and track them, instead of modelling the observables.
        scenes: With `signal_level`, test scenes per seed and class, and as many training scenes; 6 by default.
        workers: With `signal_level`, local processes; by default one per core.
        scheduler: With `signal_level`, the address of a Dask cluster to use instead.
        force: Replace existing results in `output`.
    """
    if any(value is not None for value in ((cases, train_share) if signal_level else (scenes, workers, scheduler))):
        raise GnssrxError(
            "`scenes`, `workers` and `scheduler` require signal_level=True, which excludes `cases` and `train_share`."
        )
    seeds, severities = resolve_seeds(seeds), sorted(set(map(float, severities)), reverse=True)
    cases, train_share = 400 if cases is None else cases, 0.7 if train_share is None else train_share
    scenes = 6 if scenes is None else scenes
    _validate_corpus_size(len(seeds), cases, severities, train_share)
    _validate_count("permutations", permutations, *_DRAW_COUNT_RANGE)
    _validate_count("draws", draws, *_DRAW_COUNT_RANGE)
    _validate_count("scenes", scenes, *_SCENE_COUNT_RANGE)
    columns = tuple(name for name in OBSERVABLES if name != ORACLE or not signal_level)
    panels = _build_panels(seeds, columns, detectors or {})
    conditions = {f"{severity:.12g}": severity for severity in severities}
    design = Design(
        REFERENCE,
        shifts={name: 1 - severity for name, severity in conditions.items()},
        probes={} if signal_level else PROBES,
        families={name: member.family for name, member in panels[seeds[0]].items()},
        inputs={name: len(member.columns) for name, member in panels[seeds[0]].items()},
    )
    configuration = {"seeds": seeds, "severities": severities, "detectors": list(panels[seeds[0]])}
    sizes: dict[str, Any] = {"permutations": permutations, "draws": draws}
    # The matrices are small, and the order of summation must not depend on the thread count.
    with OutputTransaction(force=force) as outputs, threadpool_limits(1):
        output_directory = outputs.claim_directory(output)
        if signal_level:
            from gnssrx.analysis.study.signal_level import assess_corpus, track_corpus
            from gnssrx.analysis.workers import WorkerPool

            corpus = track_corpus(seeds, scenes, conditions, WorkerPool(workers, scheduler))
            configuration = {"corpus": "scenes", "scenes": scenes} | configuration
            result = assess_corpus(corpus, panels, design, configuration, sizes)
        else:
            runs = {seed: simulate_scores(seed, panels[seed], cases, conditions, train_share) for seed in seeds}
            with_oracle, without_oracle = ({seed: run[index] for seed, run in runs.items()} for index in range(2))
            configuration = {"corpus": "observables", "cases": cases, "train_share": train_share} | configuration
            result = assess(with_oracle, design, configuration, without_oracle=without_oracle, **sizes)
        if output_directory is not None:
            write_artifact(result.artifact, output_directory)
    return result


def _build_panels(
    seeds: Sequence[int], columns: tuple[str, ...], detectors: Mapping[str, Any]
) -> dict[int, dict[str, Member]]:
    if not isinstance(detectors, Mapping):
        raise GnssrxError(f"Invalid detectors={detectors!r:.60}: expected a dict of detectors by name.")
    added = {
        name: detector if isinstance(detector, Member) else Member(detector, "added", columns)
        for name, detector in detectors.items()
    }
    if duplicates := added.keys() & build_default_panel().keys():
        raise GnssrxError(f"The panel already has a detector called {min(duplicates)}. Rename it in `detectors`.")
    return {seed: build_default_panel(columns, seed) | added for seed in seeds}


def _validate_count(parameter: str, value: int, low: int, high: int) -> None:
    if value not in range(low, high + 1):
        raise GnssrxError(f"Invalid {parameter}={value!r}: expected a whole number from {low} to {high:,}.")


def _validate_corpus_size(seed_count: int, cases: int, severities: Sequence[float], train_share: float) -> None:
    if not 0 < len(severities) <= 100 or not all(0 < severity < 1 for severity in severities):
        raise GnssrxError(f"Invalid severities={severities!r:.60}: expected 1 to 100 values above 0 and below 1.")
    corpus_count = len(CLASSES) * seed_count * (len(severities) + len(PROBES) + 1)
    _validate_count("cases", cases, 1, _MAX_TOTAL_CASE_COUNT // corpus_count)
    if not 0 < train_share < 1 or min(train_share, 1 - train_share) * cases < _MIN_SPLIT_SIZE:
        raise GnssrxError(
            f"cases={cases} split at train_share={train_share} leave under {_MIN_SPLIT_SIZE} per class on one side."
        )
