"""The state of one channel, as a record that kernels can read."""

from typing import Any

import numpy as np

from gnssrx.core.errors import GnssrxError
from gnssrx.signals.signal import Signal

MAX_WINDOW_PERIODS = 10
MAX_SYMBOL_PERIODS = 100
CN0_MEMORY_S = 0.5
MAX_CN0_WINDOWS = 128
EARLY, PROMPT, LATE, VERY_EARLY, VERY_LATE = range(5)

CHANNEL_DTYPE = np.dtype(
    [
        # Constants of the signal and of the receiver's settings
        ("rate_hz", np.float64),
        ("chip_rate_hz", np.float64),
        ("cycles_per_chip", np.float64),
        ("code_length_chips", np.float64),
        ("period_s", np.float64),
        ("cycle_periods", np.int64),  # of a data symbol, or of the secondary code
        ("secondary_code", np.float64, MAX_SYMBOL_PERIODS),  # all +1 without one
        ("has_secondary_code", np.bool_),
        ("has_pilot", np.bool_),
        ("side_peak_chips", np.float64),  # 0 for BPSK
        ("peak_slope", np.float64),  # of the autocorrelation, per chip
        ("spacing_chips", np.float64),
        ("pll_bandwidth_hz", np.float64),
        ("fll_bandwidth_hz", np.float64),
        ("dll_bandwidth_hz", np.float64),
        # A window is the unit of the DLL, the C/N0 estimate and the lock detector. Its groups are coherent.
        ("window_periods", np.int64),
        ("group_periods", np.int64),
        ("window_s", np.float64),
        ("cn0_window_count", np.int64),
        # The NCOs at the start of the current period. Doppler and phase are relative to the IF.
        ("start_sample", np.float64),
        ("phase_cycles", np.float64),
        ("doppler_hz", np.float64),
        ("doppler_rate_hz_s", np.float64),
        ("code_bias_chips_s", np.float64),  # the code rate that Doppler does not explain
        ("held_doppler_hz", np.float64),  # at the last firm lock
        ("held_doppler_rate_hz_s", np.float64),
        # Loop filters
        ("carrier_sum", np.complex128),
        ("carrier_periods", np.int64),
        ("coherent_periods", np.int64),
        ("pll_natural_rad_s", np.float64),
        ("window_taps", np.complex128, (3, MAX_WINDOW_PERIODS)),
        ("window_position", np.int64),
        ("is_window_complete", np.bool_),
        ("replica_lead_chips", np.float64),  # in the middle of the window
        ("window_count", np.int64),
        ("dll_window_count", np.int64),
        ("is_phase_aligned", np.bool_),
        ("peak_powers", np.float64, 3),  # very early, prompt and very late, smoothed
        ("prompt_amplitude", np.float64),  # smoothed, while the satellite has two channels
        # Symbol synchronisation
        ("last_prompt", np.complex128),
        ("cycle_position", np.int64),
        ("transition_counts", np.float64, MAX_SYMBOL_PERIODS),
        ("is_synchronised", np.bool_),
        # C/N0 and lock
        ("noise_fractions", np.float64, MAX_CN0_WINDOWS),
        ("recent_noise_fraction", np.float64),
        ("cn0_dbhz", np.float64),  # of the tracked component
        ("reported_cn0_dbhz", np.float64),
        ("reference_cn0_dbhz", np.float64),  # the highest in lock, lowered by each check for a side lobe
        ("lock_score", np.float64),
        ("is_present", np.bool_),
        ("locked", np.bool_),
        ("has_locked", np.bool_),
        ("unlocked_s", np.float64),
        ("absent_s", np.float64),
        ("last_sign", np.bool_),
        ("constant_data_s", np.float64),
        ("has_constant_data", np.bool_),  # it may be locked on CW interference
        ("has_fallen", np.bool_),  # it may be locked on a side lobe of its code
        ("needs_review", np.bool_),
        ("is_false_lock", np.bool_),  # a search showed that the channel does not follow its satellite
    ],
    align=True,
)


def create_channel_state(signal: Signal, rate_hz: float, **loop_settings: float) -> Any:
    """Return a record with the constants of `signal` and `loop_settings`, which are fields of `CHANNEL_DTYPE`."""
    cycle_periods = len(signal.secondary_code) or signal.symbol_periods
    if cycle_periods > MAX_SYMBOL_PERIODS:
        raise GnssrxError(f"{signal.label}: {cycle_periods} periods per symbol exceed {MAX_SYMBOL_PERIODS}.")
    group_periods = max(n for n in range(1, MAX_WINDOW_PERIODS + 1) if cycle_periods % n == 0)
    window_periods = group_periods * (1 if signal.secondary_code else MAX_WINDOW_PERIODS // group_periods)
    window_s, is_boc = window_periods * signal.code_period_s, len(signal.subcarrier) > 1
    fields = loop_settings | {
        "rate_hz": rate_hz,
        "chip_rate_hz": signal.chip_rate_hz,
        "cycles_per_chip": signal.cycles_per_chip,
        "code_length_chips": signal.code_length_chips,
        "period_s": signal.code_period_s,
        "cycle_periods": cycle_periods,
        "secondary_code": np.resize(signal.secondary_code or 1, MAX_SYMBOL_PERIODS),
        "has_secondary_code": bool(signal.secondary_code),
        "has_pilot": signal.has_pilot,
        "side_peak_chips": signal.side_peak_chips * is_boc,
        "peak_slope": signal.peak_slope,
        "window_periods": window_periods,
        "group_periods": group_periods,
        "window_s": window_s,
        "cn0_window_count": min(max(round(CN0_MEMORY_S / window_s), 1), MAX_CN0_WINDOWS),
        "coherent_periods": 1,
        "is_synchronised": cycle_periods == 1,
        "is_window_complete": True,
    }
    state = np.zeros((), CHANNEL_DTYPE)
    for name, value in fields.items():
        state[name] = value
    return state
