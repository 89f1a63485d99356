"""Discriminators, loop filters, symbol synchronisation and the lock detector, on synthetic taps.

They run as plain Python: `test_module_passes_without_jit` runs them in a process that has the JIT off.
"""

import os
import subprocess
import sys

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gnssrx.core.trigonometry import compute_phasor
from gnssrx.receiver.tracking.channel_state import create_channel_state
from gnssrx.receiver.tracking.discriminators import (
    compute_code_error_chips,
    compute_frequency_error_hz,
    compute_phase_error_cycles,
)
from gnssrx.receiver.tracking.loop_filters import compute_pll_natural_rad_s, update_dll, update_fll, update_pll
from gnssrx.receiver.tracking.loops import update_loops
from gnssrx.signals.registry import SIGNALS

RATE_HZ = 1.023e6  # one sample per chip


def create_channel(system="G", **fields):
    defaults = {
        "spacing_chips": 1,
        "pll_bandwidth_hz": 18,
        "fll_bandwidth_hz": 4,
        "dll_bandwidth_hz": 1,
        "cn0_dbhz": 40,
    }
    return create_channel_state(SIGNALS[system], RATE_HZ, **defaults | fields).reshape(1).view(np.recarray)[0]


def feed_prompts(channel, signs, cn0_dbhz, rng):
    """Close the carrier loop around a signal of zero Doppler."""
    noise = rng.standard_normal(2 * len(signs)).view(complex) * 0.5**0.5
    for value in signs * np.sqrt(10 ** (cn0_dbhz / 10) * channel.period_s) + noise:
        prompt = complex(value * np.exp(-2j * np.pi * channel.phase_cycles))
        update_loops(channel, prompt / 2, prompt, prompt / 2, 0.0)


def test_module_passes_without_jit():
    if numba.config.DISABLE_JIT:
        pytest.skip("this is that process")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", f"{__file__}::TestWithoutJit"]
    process = subprocess.run(command, env=os.environ | {"NUMBA_DISABLE_JIT": "1"}, capture_output=True, text=True)
    assert process.returncode == 0 and "skipped" not in process.stdout, process.stdout


@pytest.mark.skipif(not numba.config.DISABLE_JIT, reason="run by test_module_passes_without_jit")
class TestWithoutJit:
    @given(st.floats(-1e9, 1e9))
    def test_phasor_matches_exponential(self, cycles):
        assert abs(compute_phasor(cycles) - np.exp(2j * np.pi * (cycles % 1))) < 1e-5

    @given(st.floats(-0.24, 0.24), st.sampled_from([-1, 1]), st.floats(1e-9, 1e9))
    def test_costas_discriminator_ignores_sign_and_gain(self, cycles, sign, gain):
        prompt = sign * gain * np.exp(2j * np.pi * cycles)
        assert compute_phase_error_cycles(prompt, False) == pytest.approx(cycles, abs=3e-6)

    @given(st.floats(-0.49, 0.49))
    def test_pilot_discriminator_covers_four_quadrants(self, cycles):
        assert compute_phase_error_cycles(np.exp(2j * np.pi * cycles), True) == pytest.approx(cycles, abs=3e-6)

    @given(st.floats(-49, 49), st.sampled_from([-1, 1]))
    def test_frequency_discriminator_ignores_sign(self, frequency_hz, sign):
        second = sign * 1j * np.exp(2j * np.pi * frequency_hz * 0.005)
        assert compute_frequency_error_hz(1j, second, 0.005) == pytest.approx(frequency_hz, abs=1e-3)

    @given(st.sampled_from([(1, 1.0), (1, 0.1), (3, 0.3)]), st.floats(-1, 1))
    def test_code_discriminator_is_linear_between_taps(self, shape, fraction):
        peak_slope, spacing_chips = shape
        delay_chips = fraction * spacing_chips / 2
        early, late = (1j * (1 - peak_slope * abs(side * spacing_chips / 2 - delay_chips)) for side in (-1, 1))
        assert compute_code_error_chips(early, late, spacing_chips, peak_slope) == pytest.approx(delay_chips)

    def test_discriminators_return_zero_without_signal(self):
        assert compute_phase_error_cycles(0j, False) == compute_code_error_chips(0j, 0j, 1, 1) == 0

    @pytest.mark.parametrize("bandwidth_hz", [5, 18, 50])
    def test_pll_has_its_noise_bandwidth(self, bandwidth_hz):
        channel, response = create_channel(pll_natural_rad_s=compute_pll_natural_rad_s(bandwidth_hz, 1e-3)), []
        for period in range(3000):
            error_cycles = (period == 0) - channel.phase_cycles
            channel.phase_cycles += (channel.doppler_hz + channel.doppler_rate_hz_s * 5e-4) * 1e-3
            channel.doppler_hz += channel.doppler_rate_hz_s * 1e-3
            update_pll(channel, error_cycles, 1e-3)
            response.append(channel.phase_cycles)
        assert np.sum(np.square(response)) / 2e-3 == pytest.approx(bandwidth_hz, rel=0.06)

    @pytest.mark.parametrize("bandwidth_hz", [0.5, 1, 5, 10])
    def test_dll_has_its_noise_bandwidth(self, bandwidth_hz):
        channel, response = create_channel(dll_bandwidth_hz=bandwidth_hz, dll_window_count=10**6), []
        for window in range(1500):
            update_dll(channel, (window == 0) - channel.start_sample)
            channel.start_sample -= channel.code_bias_chips_s * channel.window_s
            response.append(channel.start_sample)
        assert np.sum(np.square(response)) / 2e-2 == pytest.approx(bandwidth_hz, rel=0.06)

    def test_fll_follows_frequency_ramp_without_error(self):
        channel = create_channel()
        for window in range(300):
            update_fll(channel, 30 + 2 * window - channel.doppler_hz)
            channel.doppler_hz += channel.doppler_rate_hz_s * channel.window_s
        assert (channel.doppler_hz, channel.doppler_rate_hz_s) == pytest.approx((630, 200), abs=0.1)

    @pytest.mark.parametrize(("system", "offset_periods"), [("G", 0), ("G", 7), ("S", 1), ("E", 0), ("E", 13)])
    def test_synchronises_locks_and_estimates_cn0(self, system, offset_periods):
        rng, channel, signal = np.random.default_rng(1), create_channel(system), SIGNALS[system]
        period_count = round(1 / signal.code_period_s)
        signs = rng.choice([-1, 1], 1000).repeat(signal.symbol_periods)
        signs = np.resize(signal.secondary_code, 300) if signal.has_pilot else signs
        feed_prompts(channel, signs[offset_periods : offset_periods + period_count], 40, rng)
        assert channel.is_synchronised and channel.locked
        assert channel.cycle_position == (offset_periods + period_count) % channel.cycle_periods
        assert channel.cn0_dbhz == pytest.approx(40, abs=1)

    @pytest.mark.parametrize("system", ["G", "S", "E"])
    def test_noise_gives_no_lock(self, system):
        channel = create_channel(system)
        feed_prompts(channel, np.zeros(1500), 40, np.random.default_rng(2))
        assert not channel.has_locked
        assert channel.reported_cn0_dbhz < 28

    def test_lock_falls_within_200_ms_of_signal_loss(self):
        rng, channel = np.random.default_rng(3), create_channel()
        feed_prompts(channel, rng.choice([-1, 1], 30).repeat(20), 42, rng)
        assert channel.locked
        feed_prompts(channel, np.zeros(200), 42, rng)
        assert not channel.locked
