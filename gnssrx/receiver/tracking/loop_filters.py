"""Loop filters: a third-order PLL, a second-order FLL for pull-in, and a carrier-aided second-order DLL."""

import math
from typing import Any

from gnssrx.core.kernel import inner_kernel

_MAX_BANDWIDTH_TIME_PRODUCT = 0.12  # beyond this, a sampled loop rings
_SECOND_ORDER_BANDWIDTH_PER_RAD_S = 0.53


@inner_kernel
def compute_pll_natural_rad_s(bandwidth_hz: float, integration_s: float) -> float:
    """The PLL has Butterworth poles, for which the noise bandwidth is 5/6 of the natural frequency."""
    limited_hz = min(bandwidth_hz, _MAX_BANDWIDTH_TIME_PRODUCT / integration_s)
    return 1.2 * limited_hz / (1 + limited_hz * integration_s)  # the integration's delay widens the loop by this much


@inner_kernel
def update_pll(channel: Any, error_cycles: float, integration_s: float) -> None:
    natural_rad_s = channel.pll_natural_rad_s
    step = natural_rad_s * integration_s * error_cycles
    channel.phase_cycles += 2 * step
    channel.doppler_hz += 2 * natural_rad_s * step
    channel.doppler_rate_hz_s += natural_rad_s * natural_rad_s * step


@inner_kernel
def update_fll(channel: Any, error_hz: float) -> None:
    natural_rad_s = channel.fll_bandwidth_hz / _SECOND_ORDER_BANDWIDTH_PER_RAD_S
    step = natural_rad_s * channel.window_s * error_hz
    channel.doppler_hz += math.sqrt(2.0) * step
    channel.doppler_rate_hz_s += natural_rad_s * step


@inner_kernel
def delay_code(channel: Any, delay_chips: float) -> None:
    """Move the period's start, and with it the time to which the carrier phase refers."""
    delay_s = delay_chips / channel.chip_rate_hz
    channel.start_sample += delay_s * channel.rate_hz
    channel.phase_cycles += delay_s * channel.doppler_hz


@inner_kernel
def update_dll(channel: Any, error_chips: float) -> None:
    """The loop starts as a least-squares straight line through its errors, and narrows to `dll_bandwidth_hz`."""
    bandwidth_hz, window_s = channel.dll_bandwidth_hz, channel.window_s
    sampling_factor = 1 + 2 * bandwidth_hz * window_s  # by which one update per window widens the loop
    natural_rad_s = bandwidth_hz / sampling_factor / _SECOND_ORDER_BANDWIDTH_PER_RAD_S
    channel.dll_window_count += 1
    n = float(channel.dll_window_count)
    channel.code_bias_chips_s -= (
        max(natural_rad_s * natural_rad_s * window_s, 6 / (n * (n + 1) * window_s)) * error_chips
    )
    delay_code(channel, max(math.sqrt(2.0) * natural_rad_s * window_s, (4 * n - 2) / (n * (n + 1))) * error_chips)
