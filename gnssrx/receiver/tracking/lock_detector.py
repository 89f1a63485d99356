"""The C/N0 estimator and the lock detector. Both use ratios within a window, so front-end gain cannot move them."""

import math
from typing import Any

from gnssrx.core.kernel import inner_kernel
from gnssrx.receiver.tracking.channel_state import CN0_MEMORY_S
from gnssrx.receiver.tracking.symbol_sync import clear_transitions

MIN_CN0_DBHZ, MAX_CN0_DBHZ = 10.0, 80.0
ACQUIRABLE_CN0_DBHZ = 28.0  # a signal above it locks promptly, and a search can verify it
_LOCK_SCORE = 20.0  # noise reaches it less than once in 10^8 windows
_PILOT_FRACTION_DB = 3.01
_MAX_CONSTANT_DATA_S = 0.3
_SIDE_LOBE_FALL_DB = 15.0  # a code's side lobes lie 24 dB below its peak


@inner_kernel
def estimate_cn0_dbhz(channel: Any, noise_fraction: float, noise_gain: float) -> float:
    """Return C/N0 from the mean fraction of noise in a window's energy: the narrowband-wideband power ratio method.

    For N periods and y = N / `noise_fraction`, a window's signal-to-noise ratio is (y - N) (1 + 1/y). The last factor
    removes the bias of a mean of ratios, 0.4 dB for weak signals. `noise_gain` is the noise that the PLL adds.
    """
    y = channel.window_periods / max(noise_fraction, 1e-9)
    cn0_hz = (y - channel.window_periods) * (1 + 1 / y) * noise_gain / channel.window_s
    return min(max(10 * math.log10(max(cn0_hz, 1.0)), MIN_CN0_DBHZ), MAX_CN0_DBHZ)


@inner_kernel
def update_cn0(channel: Any, noise_fraction: float) -> None:
    channel.noise_fractions[channel.window_count % channel.cn0_window_count] = noise_fraction
    channel.window_count += 1
    smoothing_factor = max(0.2, 1 / channel.window_count)
    channel.recent_noise_fraction += (noise_fraction - channel.recent_noise_fraction) * smoothing_factor
    total = 0.0
    for window in range(channel.cn0_window_count):
        total += channel.noise_fractions[window]
    # The PLL's steps raise the variance of Q by 2 x natural frequency x period, and so the noise by half of that.
    noise_gain = 1 + channel.pll_natural_rad_s * channel.period_s * (2 if channel.group_periods == 1 else 1)
    channel.cn0_dbhz = estimate_cn0_dbhz(
        channel, total / min(channel.window_count, channel.cn0_window_count), noise_gain
    )


@inner_kernel
def update_lock_score(channel: Any, in_phase_excess: float) -> None:
    """Sequential test on `in_phase_excess` = (I^2 - Q^2) / noise, whose mean is zero on noise or a false frequency."""
    has_estimated_signs = not channel.is_synchronised or channel.group_periods == 1  # which widens the noise
    evidence = in_phase_excess - (4.0 if has_estimated_signs else 1.2)
    if channel.is_false_lock:
        evidence = -_LOCK_SCORE
    elif evidence < 0 and channel.cn0_dbhz > 35:
        evidence *= 4  # a weak window is unlikely for a strong signal
    channel.lock_score = min(max(channel.lock_score + min(max(evidence, -6.0), 4.0), 0.0), _LOCK_SCORE)
    if channel.lock_score == _LOCK_SCORE:
        channel.locked = channel.has_locked = True
        channel.held_doppler_hz, channel.held_doppler_rate_hz_s = channel.doppler_hz, channel.doppler_rate_hz_s
        channel.reference_cn0_dbhz = max(channel.reference_cn0_dbhz, channel.cn0_dbhz)
    elif channel.lock_score == 0 and channel.locked:
        channel.locked = False
        channel.doppler_hz, channel.doppler_rate_hz_s = channel.held_doppler_hz, channel.held_doppler_rate_hz_s
        if channel.has_secondary_code:  # dropped samples may have moved it
            clear_transitions(channel)


@inner_kernel
def update_presence(channel: Any, group_periods: int) -> None:
    """Decide whether the loops have a signal to follow, and which C/N0 the rows report."""
    noise_sigma = 1 / math.sqrt(max(group_periods - 1, 1) * (channel.window_periods + 1.0))
    is_coherent = group_periods == 1 or channel.recent_noise_fraction < 1 - 1.1 * noise_sigma
    channel.is_present = channel.locked or (is_coherent and not channel.is_false_lock)
    is_acquirable = channel.cn0_dbhz > ACQUIRABLE_CN0_DBHZ
    channel.unlocked_s = 0.0 if channel.locked else channel.unlocked_s + channel.window_s
    is_clearly_present = channel.locked or (channel.is_present and channel.is_synchronised and is_acquirable)
    channel.absent_s = 0.0 if is_clearly_present else channel.absent_s + channel.window_s

    cn0_dbhz = channel.cn0_dbhz + (_PILOT_FRACTION_DB if channel.has_pilot else 0.0)
    if is_acquirable and not channel.locked:
        # Coherent power that does not lock is interference, such as CW on a spectral line of the code.
        if channel.is_false_lock or channel.unlocked_s > CN0_MEMORY_S:
            cn0_dbhz = MIN_CN0_DBHZ
        elif channel.has_locked:
            cn0_dbhz = min(cn0_dbhz, channel.reported_cn0_dbhz)
    channel.reported_cn0_dbhz = min(cn0_dbhz, MAX_CN0_DBHZ)


@inner_kernel
def flag_suspect_lock(channel: Any) -> None:
    """Ask for a review of a channel that is unlocked, or that may be locked on CW interference or a side lobe."""
    is_verifiable = channel.locked and channel.cn0_dbhz > ACQUIRABLE_CN0_DBHZ
    channel.has_constant_data = is_verifiable and channel.constant_data_s > _MAX_CONSTANT_DATA_S
    channel.has_fallen = channel.locked and channel.cn0_dbhz < channel.reference_cn0_dbhz - _SIDE_LOBE_FALL_DB
    channel.needs_review = not channel.locked or channel.has_constant_data or channel.has_fallen
