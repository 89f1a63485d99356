import numpy as np
import pytest

from gnssrx.receiver.signal_quality import (
    Correlations,
    compute_ideal_correlation,
    compute_tap_metrics,
    compute_tap_sums,
    select_early_prompt_late,
)
from gnssrx.signals.registry import get_signal


def compute_metrics(early, prompt, late):
    ones = np.ones(len(prompt))
    rows = Correlations(np.arange(len(prompt)) / 1e6, early, prompt, late, prompt, 40 * ones, ones)
    return {name: value.item() for name, value in compute_tap_metrics(compute_tap_sums(rows, 1.0)).items()}


def select_offsets(offsets_chips, system):
    offsets_chips = np.array(offsets_chips)
    return [
        tap.item().real for tap in select_early_prompt_late(offsets_chips[None] + 0j, offsets_chips, get_signal(system))
    ]


def test_metrics_are_independent_of_data_symbols_and_carrier_phase():
    prompt = np.array([1, -1, -1, 1]) * (8 + 6j)
    assert compute_metrics(0.7 * prompt, prompt, 0.5 * prompt) == pytest.approx({
        "cn0_dbhz": 40, "prompt_power_db": 20, "sqm_imbalance": 0.2 / 1.2, "sqm_ratio": 0.6, "carrier_lock": 1,
        "quadrature_ratio": 6 / 14,
    })  # fmt: skip


def test_noise_does_not_bias_ratio():
    half_chips = np.random.default_rng(1).normal(size=(4, 200_000, 2)) @ [1, 1j]
    early, prompt, late = half_chips[:3] + half_chips[1:] + np.array([[0.5], [1], [0.5]])
    assert compute_metrics(early, prompt, late)["sqm_ratio"] == pytest.approx(0.5, abs=0.005)


def test_selected_pair_is_nearest_to_half_height_of_main_lobe():
    offsets_chips = [-0.6, -0.15, 0, 0.15, 0.5, 0.6]
    assert select_offsets(offsets_chips, "G") == [-0.6, 0, 0.6]
    assert select_offsets(offsets_chips, "E") == [-0.15, 0, 0.15]


@pytest.mark.parametrize(("offsets_chips", "system"), [([0, 0.5], "G"), ([-0.5, 0, 0.5], "E")])
def test_missing_pair_is_nan(offsets_chips, system):
    early, prompt, late = select_offsets(offsets_chips, system)
    assert np.isnan([early, late]).all() and prompt == 0


@pytest.mark.parametrize("system", ["G", "E"])
def test_ideal_correlation_matches_replica_autocorrelation(system):
    signal = get_signal(system)
    replica = signal.generate_replica(3).repeat(12 // len(signal.subcarrier)).astype(float)
    lags = np.arange(-15, 16)
    expected = [np.mean(replica * np.roll(replica, lag)) for lag in lags]
    assert compute_ideal_correlation(signal, lags / 12) == pytest.approx(expected, abs=0.03)
