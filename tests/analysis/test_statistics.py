import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter
from scipy.stats import mannwhitneyu, norm

from gnssrx.analysis.notes import summarise_notes
from gnssrx.analysis.stats import metrics, ridge
from gnssrx.analysis.stats.autocorrelation import estimate_autocorrelation_time
from gnssrx.analysis.stats.resampling import (
    Cases,
    Estimate,
    count_wins_by_cluster,
    estimate_auc,
    estimate_gap,
    estimate_mean,
)

tied_scores = st.lists(st.integers(-5, 5).map(float), min_size=2, max_size=30).map(np.array)


@given(tied_scores, tied_scores)
def test_auc_equals_the_mann_whitney_statistic(high, low):
    assert metrics.compute_auc(high, low) == pytest.approx(mannwhitneyu(high, low).statistic / len(high) / len(low))


def test_auc_of_two_normals_follows_d_prime():
    grid = norm.ppf((np.arange(5000) + 0.5) / 5000)
    assert metrics.compute_auc(grid + 1.3, grid) == pytest.approx(norm.cdf(1.3 / np.sqrt(2)), abs=2e-4)


def test_delong_terms_match_a_manual_calculation():
    # V10 = (1/2, 3/4, 1) has variance 1/16, and V01 = (1, 1/2) has 1/8.
    assert metrics.compute_delong_terms(np.array([2, 3, 4]), np.array([1, 3])) == pytest.approx((0.75, 1 / 48, 1 / 16))


@given(tied_scores, st.sampled_from([0.01, 0.05, 0.1, 0.5]))
def test_threshold_is_the_lowest_within_the_false_alarm_target(low, target):
    threshold = metrics.compute_threshold(low, target)
    assert np.mean(low > threshold) <= target < np.mean(low >= threshold)


def test_bootstrap_of_a_mean_matches_the_normal_interval():
    values = np.random.default_rng(1).normal(size=400)
    expected = values.mean() + np.array([-1.96, 1.96]) * values.std() / 20
    assert metrics.compute_bootstrap_interval(values, np.random.default_rng(2)) == pytest.approx(expected, abs=0.008)


def test_spearman_handles_ties():
    # The ranks (1, 2.5, 2.5, 4) and (1, 2, 3, 4) have a covariance of 4.5 and squares of 4.5 and 5.
    assert metrics.compute_spearman([1, 5, 5, 9], [1, 2, 3, 4])[0] == pytest.approx(4.5 / np.sqrt(4.5 * 5))
    assert metrics.compute_spearman([1, 2, 3], [7, 7, 7]) == (0, 1)


def test_ridge_matches_least_squares_and_its_shrinkage():
    x = np.array(list(itertools.product([-1, 1], [3, 7], [5, 5])), float)
    y = 2 + 3 * x[:, 0] - 0.5 * x[:, 1]
    assert ridge.fit_ridge(x, y, 1e-12).predict(np.array([[4.0, 0, 5]])) == pytest.approx([14])
    # Orthogonal standardised columns each shrink by n / (n + penalty).
    assert ridge.fit_ridge(x, y, 2).coefficients == pytest.approx(np.array([3, -1, 0]) * 8 / 10)


def test_held_out_prediction_ignores_its_own_targets():
    rng = np.random.default_rng(3)
    x, y, groups = rng.normal(size=(30, 2)), rng.normal(size=30), np.arange(30) % 5
    before, after = (ridge.predict_held_out(x, y + 9 * k * (groups == 2), groups, 0.1) for k in (0, 1))
    assert np.array_equal(np.isclose(before, after), groups == 2)


def test_permutation_p_counts_ties_and_is_never_zero():
    null = np.array([np.dot(order, [1, 2, 3, 4]) for order in itertools.permutations([1, 2, 3, 4])])
    assert [metrics.compute_permutation_p(value, null) for value in (31, 30, 20)] == [1 / 25, 2 / 25, 1]


@given(tied_scores, tied_scores)
def test_cluster_wins_sum_to_the_auc(high, low):
    wins, *_ = count_wins_by_cluster(Cases(high), np.arange(len(high)) % 3, Cases(low), np.arange(len(low)) % 4)
    assert wins.sum() / len(high) / len(low) == pytest.approx(metrics.compute_auc(high, low))


def draw_session_scores(rng, mean, first):
    session = np.repeat(np.arange(8), 50)
    return Cases(mean + 0.6 * rng.normal(size=8)[session] + 0.8 * rng.normal(size=400), first + session)


def draw_autocorrelated_scores(rng, mean, first):
    drift = np.convolve(rng.normal(size=1019), np.ones(20) / np.sqrt(20), "valid")
    return Cases(mean + drift, time_s=first * 1000.0 + np.arange(1000))


@pytest.mark.parametrize(
    ("draw", "unit"), [(draw_session_scores, "sessions"), (draw_autocorrelated_scores, "blocks of time")]
)
def test_intervals_reach_their_level_on_dependent_scores(draw, unit):
    rng, truth, is_covered = np.random.default_rng(4), norm.cdf(1 / np.sqrt(2)), []
    for _ in range(150):
        high, low = draw(rng, 1, 0), draw(rng, 0, 8)
        estimates = (
            estimate_auc(high, low),
            estimate_auc(*(Cases(rng.permutation(each.scores)) for each in (high, low))),
        )
        is_covered.append(
            [bounds[0] < truth < bounds[1] for bounds in (each.compute_wilson_interval(0.9) for each in estimates)]
        )
    assert estimates[0].resampled == unit
    resampled, independent = np.mean(is_covered, axis=0)
    assert 0.85 < resampled < 0.98 and independent < 0.5


def test_standard_error_of_a_mean_is_that_of_its_sessions():
    means = np.arange(10.0)
    estimate = estimate_mean(Cases(np.repeat(means, 30), np.repeat(np.arange(10) * 200, 30)))
    assert (estimate.unit_count, estimate.standard_error) == (
        10,
        pytest.approx(means.std(ddof=1) / np.sqrt(10), rel=0.06),
    )


def test_perfect_separation_has_an_interval():
    low, high = estimate_auc(Cases(np.arange(20.0) + 50), Cases(np.arange(20.0))).compute_wilson_interval()
    assert (low, high) == pytest.approx((20 / (20 + 2.093**2), 1), abs=1e-4)


def test_gap_errors_add_in_quadrature():
    reference, shifted = Estimate(0.9, 0.03, 50, 50, "cases"), Estimate(0.7, 0.08, 9, 90, "sessions")
    gap = estimate_gap(reference, [shifted] * 4)
    assert (gap.value, gap.standard_error, gap.unit_count) == pytest.approx((0.2, 0.05, 9))


@given(tied_scores, tied_scores)
def test_delong_terms_equal_the_variances_of_the_placements(high, low):
    high, low = np.sort(high), np.sort(low)
    expected = [metrics.compute_placements(a, b).var(ddof=1) / len(a) for a, b in ((high, low), (low, high))]
    assert metrics.compute_delong_terms(high, low)[1:] == pytest.approx(expected)


def draw_ar1(rng, coefficient, count):
    return lfilter([np.sqrt(1 - coefficient**2)], [1, -coefficient], rng.normal(size=count + 500))[500:]


@pytest.mark.parametrize("coefficient", [0, 0.5, 0.9])
def test_autocorrelation_time_matches_that_of_an_ar1_process(coefficient):
    scores = draw_ar1(np.random.default_rng(1), coefficient, 50_000)
    assert estimate_autocorrelation_time(scores) == pytest.approx((1 + coefficient) / (1 - coefficient), rel=0.15)


def test_sorted_scores_and_linear_trends_do_not_count_as_autocorrelation():
    noise = np.random.default_rng(1).normal(size=500)
    assert (
        estimate_autocorrelation_time(np.sort(noise)) == estimate_autocorrelation_time(noise + np.arange(500) / 99) == 1
    )


@pytest.mark.parametrize("threshold", [None, 1.0])
@pytest.mark.parametrize("coefficient", [0, 0.8, 0.95])
def test_auc_interval_reaches_its_level_without_times(coefficient, threshold):
    rng, intervals = np.random.default_rng(2), []
    for _ in range(200):
        series = [mean + draw_ar1(rng, coefficient, 1000) for mean in (1.5, 0)]
        cases = [Cases(scores if threshold is None else 1.0 * (scores > threshold)) for scores in series]
        intervals.append(estimate_auc(*cases).compute_wilson_interval(0.9))
    true_auc = (
        norm.cdf(1.5 / np.sqrt(2)) if threshold is None else (norm.cdf(1.5 - threshold) + norm.cdf(threshold)) / 2
    )
    assert 0.84 < metrics.compute_coverage(true_auc, intervals) < 0.98


def test_notes_that_differ_only_in_numbers_are_merged():
    notes = [(f"{index}.ubx", f"skipped {index + 7} bytes.") for index in range(9)] + [
        ("a", "no G05."),
        ("b", "no E05."),
    ]
    merged = "0.ubx, 1.ubx, 2.ubx, 3.ubx and 5 more: skipped 7 bytes. (First of 9 similar notes.)"
    assert summarise_notes(notes) == [merged, "a: no G05.", "b: no E05."]


def test_interval_of_separated_drifting_scores_narrows_with_their_margin():
    drift = draw_ar1(np.random.default_rng(3), 0.98, 200)
    touching, distant = (estimate_auc(Cases(drift + k * np.ptp(drift)), Cases(drift)) for k in (1.01, 10))
    assert touching.compute_wilson_interval()[0] < 0.8 and distant.compute_wilson_interval()[0] > 0.97
