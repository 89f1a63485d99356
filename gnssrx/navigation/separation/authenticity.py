"""The labelling of grouped solutions as authentic, spoofed or unknown."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gnssrx.navigation.gps_time import Floats
from gnssrx.navigation.measurements.record import RangeMeasurements
from gnssrx.navigation.pvt.solver import Fixes
from gnssrx.navigation.separation.continuity import (
    MIN_FIT_COUNT,
    History,
    Reference,
    estimate_pull_off_start_s,
    fit_reference,
    is_pulled_off_after,
    is_resolvable_at,
    match_reference,
)
from gnssrx.navigation.separation.grouping import PeakGroups
from gnssrx.navigation.systems import list_systems

type Pairs = NDArray[np.intp]
"""Epoch indices of `PeakGroups.ranges`, shaped (time, 2). Each column follows one solution."""

_MAX_GAP_S = 10.0
_MAX_DIVERGENCE_M_S = 150.0
_LINK_TOLERANCE_M_PER_PDOP = 10.0
_RATE_WEIGHT_S = 10.0
_MIN_LINK_RATIO = 3.0
_SEARCH_TIME_TOLERANCE_S = 0.5
_MIN_AGREEING_SATELLITE_COUNT = 3
# A search that found nothing rules out only a peak that is well inside its range.
_MAX_DETECTABLE_DEFICIT_DB, _MAX_DETECTABLE_OFFSET_HZ = 8.0, 400.0


class SolutionLabels(NamedTuple):
    """One entry per epoch of `PeakGroups.ranges`.

    `solution` is 1 or 2, and follows one solution while both are present. `authenticity` is "authentic", "spoofed" or
    "unknown". `evidence` is "continuity", "other systems", both joined by " and ", or empty.
    """

    solution: NDArray[np.intp]
    authenticity: NDArray[np.object_]
    evidence: NDArray[np.object_]


def label_solutions(
    groups: PeakGroups, fixes: Fixes, ranges: RangeMeasurements, searches: NDArray[np.void]
) -> SolutionLabels:
    """Label each solution. Missing or contradictory evidence gives "unknown".

    Args:
        groups: The result of `group_peaks`.
        fixes: The solutions of `groups.ranges`.
        ranges: The measurements before grouping.
        searches: The receiver's second-peak searches, as in `Tracks.second_peaks`.
    """
    time_s, count = groups.ranges.time_s, len(groups.source_epoch)
    first_epochs = np.flatnonzero(np.diff(groups.source_epoch) == 0)
    labels = SolutionLabels(np.ones(count, np.intp), np.full(count, "unknown", object), np.full(count, "", object))
    labels.solution[first_epochs + 1] = 2
    state_m = np.column_stack([fixes.position_m, fixes.clock_bias_m])
    pairs = np.column_stack([first_epochs, first_epochs + 1])
    episodes = _link_pairs(pairs[np.isfinite(fixes.clock_bias_m[pairs]).all(axis=1)], time_s, state_m, fixes)
    if not (episodes := [episode for episode in episodes if len(episode) >= MIN_FIT_COUNT]):
        return labels
    empty_searches = searches[np.isnan(searches["delay_chips"])]
    is_history = (np.arange(count) < first_epochs[0]) & np.isfinite(fixes.clock_bias_m)
    is_history &= (fixes.raim_dof > 0) & ~fixes.raim_alarm
    last_single_peak_s = _find_last_single_peak_s(ranges, empty_searches)
    reference = _build_reference(groups, fixes, state_m, is_history, episodes[0], last_single_peak_s)
    for episode in episodes:
        selections = {
            "continuity": match_reference(reference, time_s[episode[:, 0]], state_m[episode]) if reference else set(),
            "other systems": _select_by_other_systems(groups.ranges, episode, ranges, empty_searches),
        }
        labels.solution[episode] = 1, 2
        if len(selected := set.union(*selections.values())) == 1:
            episode = episode[:, ::-1] if 1 in selected else episode
            labels.solution[episode], labels.authenticity[episode] = (1, 2), ("authentic", "spoofed")
            labels.evidence[episode] = " and ".join(name for name, selection in selections.items() if selection)
            if reference and selections["continuity"]:
                is_reference = is_history & (time_s <= min(reference.position.end_s, reference.clock.end_s))
                labels.authenticity[is_reference], labels.evidence[is_reference] = "authentic", "continuity"
    return labels


def _link_pairs(pairs: Pairs, time_s: Floats, state_m: Floats, fixes: Fixes) -> list[Pairs]:
    """Split `pairs` into episodes, within which the difference of the two solutions is continuous."""
    rates_m_s = np.nan_to_num(np.column_stack([fixes.velocity_m_s, fixes.clock_drift_m_s]))
    features = np.hstack([state_m, _RATE_WEIGHT_S * rates_m_s])

    def orient_pair(pair: Pairs, previous: Pairs) -> Pairs | None:
        if (interval_s := time_s[pair[0]] - time_s[previous[0]]) > _MAX_GAP_S:
            return None
        difference, previous_difference = (features[second] - features[first] for first, second in (pair, previous))
        if difference @ previous_difference < 0:
            pair, difference = pair[::-1], -difference
        change = difference - previous_difference
        is_unambiguous = _MIN_LINK_RATIO * np.linalg.norm(change) < np.linalg.norm(difference + previous_difference)
        tolerance_m = (
            _MAX_DIVERGENCE_M_S * interval_s + _LINK_TOLERANCE_M_PER_PDOP * fixes.pdop[[*pair, *previous]].max()
        )
        return pair if is_unambiguous and np.linalg.norm(change[:4]) < tolerance_m else None

    episodes: list[list[Pairs]] = []
    for pair in pairs:
        for episode in sorted(episodes, key=len, reverse=True):
            if (oriented := orient_pair(pair, episode[-1])) is not None:
                episode.append(oriented)
                break
        else:
            episodes.append([pair])
    return [np.array(episode) for episode in episodes]


def _find_last_single_peak_s(ranges: RangeMeasurements, empty_searches: NDArray[np.void]) -> float:
    """Return the median, over satellites with a second peak, of the last search before it that found none.

    It is minus infinity if most satellites have no such search.
    """
    second_peaks = ranges.select_rows(ranges.peak_index > 0)
    satellites, first_rows = np.unique(second_peaks.satellite, return_index=True)
    last_search_s = []
    for satellite, first_s in zip(satellites, ranges.time_s[second_peaks.epoch[first_rows]], strict=True):
        is_earlier = (empty_searches["satellite"] == satellite.encode()) & (empty_searches["time_s"] < first_s)
        last_search_s.append(empty_searches["time_s"][is_earlier].max(initial=-np.inf))
    median_s = sorted(last_search_s)[(len(last_search_s) - 1) // 2]
    return float(median_s)


def _build_reference(
    groups: PeakGroups,
    fixes: Fixes,
    state_m: Floats,
    is_history: NDArray[np.bool_],
    episode: Pairs,
    last_single_peak_s: float,
) -> Reference | None:
    """Return the trajectory before the onset, or None unless `episode` shows that the onset is within the recording."""
    time_s, epochs = groups.ranges.time_s, np.flatnonzero(is_history)
    if not len(epochs := epochs[np.unique(np.floor(time_s[epochs]), return_index=True)[1]]):
        return None
    history = History(time_s[epochs], state_m[epochs], np.linalg.norm(fixes.velocity_m_s[epochs], axis=1))
    episode_time_s = time_s[episode[:, 0]]
    distance_m = np.linalg.norm(state_m[episode[:, 1]] - state_m[episode[:, 0]], axis=1)
    pull_off_start_s = estimate_pull_off_start_s(episode_time_s, distance_m, history.time_s[0])
    reference = fit_reference(history, last_single_peak_s if pull_off_start_s is None else pull_off_start_s)
    if not reference or len(selected := match_reference(reference, episode_time_s, state_m[episode])) != 1:
        return None
    new_column = 1 - selected.pop()
    if pull_off_start_s is not None:
        return reference if is_pulled_off_after(reference, episode_time_s, state_m[episode[:, new_column]]) else None
    # Otherwise the onset must be a step: earlier searches would have found the new solution.
    baseline_epochs = epochs[history.time_s <= last_single_peak_s + _SEARCH_TIME_TOLERANCE_S]
    initial = episode[:MIN_FIT_COUNT]
    is_step = (
        len(baseline_epochs) > 0
        and is_resolvable_at(last_single_peak_s, episode_time_s, distance_m, groups.separation_m[initial].mean())
        and _is_detectable(groups.ranges, initial, new_column, baseline_epochs)
    )
    return reference if is_step else None


def _is_detectable(grouped: RangeMeasurements, pairs: Pairs, column: int, baseline_epochs: NDArray[np.intp]) -> bool:
    """Return whether a search around the peaks of `baseline_epochs` would find solution `column` of `pairs`."""

    def select_rows(epochs: NDArray[np.intp]) -> RangeMeasurements:
        return grouped.select_rows(np.isin(grouped.epoch, epochs))

    deficit_db = np.median(select_rows(baseline_epochs).cn0_dbhz) - np.median(select_rows(pairs[:, column]).cn0_dbhz)
    first, second = select_rows(pairs[0, :1]), select_rows(pairs[0, 1:])
    _, first_rows, second_rows = np.intersect1d(first.satellite, second.satellite, return_indices=True)
    offsets_hz = np.abs(first.doppler_hz[first_rows] - second.doppler_hz[second_rows])
    is_split = first.peak_index[first_rows] != second.peak_index[second_rows]
    return bool(deficit_db < _MAX_DETECTABLE_DEFICIT_DB and np.median(offsets_hz[is_split]) < _MAX_DETECTABLE_OFFSET_HZ)


def _select_by_other_systems(
    grouped: RangeMeasurements, episode: Pairs, ranges: RangeMeasurements, empty_searches: NDArray[np.void]
) -> set[int]:
    """Return the solution that satellites of unspoofed systems fit exclusively in most epochs of `episode`.

    A system counts as unspoofed if it never has a second peak. A satellite counts if it was searched for one.
    """
    spoofed_systems = list_systems(ranges.satellite[ranges.peak_index > 0])
    searched = empty_searches["satellite"][empty_searches["time_s"] >= grouped.time_s[episode[0, 0]]].astype("U3")
    if not (unspoofed := {name for name in searched.tolist() if name[0] not in spoofed_systems}):
        return set()
    satellites = np.split(grouped.satellite, np.searchsorted(grouped.epoch, np.arange(1, len(grouped.time_s))))
    selected = set()
    for column in (0, 1):
        agreeing_count = 0
        for pair in episode:
            own, other = (unspoofed.intersection(satellites[pair[index]].tolist()) for index in (column, 1 - column))
            agreeing_count += other <= own and len(own - other) >= _MIN_AGREEING_SATELLITE_COUNT
        if agreeing_count > len(episode) / 2 and _is_detectable(grouped, episode, 1 - column, episode[:, column]):
            selected.add(column)
    return selected
