"""Explain why no satellite was found, as far as the samples show it."""

import math

import numpy as np

from gnssrx.core.recording import SampleMetadata, Samples
from gnssrx.ingest.samples import SampleFormat
from gnssrx.ingest.samples.byte_sources import ByteSource
from gnssrx.pipeline.probe.jammer_diagnosis import explain_jammer
from gnssrx.pipeline.probe.sample_types import STATISTICS_BYTES, rank_formats
from gnssrx.pipeline.samples.recording import Recording

DIAGNOSIS_SAMPLE_COUNT = 2**18

_CW_FFT_SIZE = 4096
_MIN_CW_POWER_FRACTION = 0.3


def find_sample_faults(samples: Samples, layout: SampleFormat, rate_hz: float | None) -> list[str]:
    """Return a clause for each fault of `samples`. `rate_hz` converts the frequency of CW interference."""
    is_finite = np.isfinite(samples).all(axis=1)
    if is_finite.mean() < 0.99:
        return [f"{1 - is_finite.mean():.0%} of the samples are NaN or infinite"]
    values = samples[is_finite].astype(np.float64)
    sigmas = values.std(axis=0)
    if not sigmas.any():
        return ["the samples are constant" if values.any() else "the samples are all zeros"]
    faults = []
    if sigmas.min() < 0.05 * sigmas.max():
        faults.append(f"the {'IQ'[sigmas.argmin()]} channel has no signal")
    low, high = layout.full_scale or (values.min(), values.max())
    clipped_fraction = np.mean((values <= low) | (values >= high))
    if clipped_fraction > 0.1 and (high - low > 30 or not layout.full_scale):  # low-bit samples saturate by design
        faults.append(f"{clipped_fraction:.0%} of the values are clipped (reduce the gain)")
    midpoint = (low + high) / 2 if layout.full_scale else 0
    if (dc_ratio := np.linalg.norm(values.mean(axis=0) - midpoint) / np.linalg.norm(sigmas)) > 2:
        faults.append(f"the DC offset is {dc_ratio:.0f} times the noise amplitude")
    return faults + _describe_cw_interference(values - values.mean(axis=0), rate_hz)


def explain_no_satellites(recording: Recording, *, mitigate: bool = False) -> str:
    """Return the diagnosis of a described recording. `mitigate` is whether the search used mitigation."""
    from gnssrx.pipeline.probe.candidates import Constraints
    from gnssrx.pipeline.probe.search import RateLimitError, probe_source

    stated, prefix = recording.description, f"{recording.name}: no satellite found"
    first_byte = recording.get_offset_bytes(recording.first_sample)
    jammer = explain_jammer(recording, mitigate=mitigate)
    try:
        probed = probe_source(recording.source, Constraints(), [first_byte], is_quick=True)
    except RateLimitError as error:
        return f"{prefix}: {error}."
    if probed and probed.format and probed.rate_hz:
        working = SampleMetadata(probed.format.name, probed.rate_hz, probed.if_hz or 0.0, probed.conjugate)
        if _contradicts(working, stated):
            return f"{prefix} with {stated.flags}, which the samples contradict.\nSatellites track with {working.flags}"
        if not jammer:
            return (
                f"{prefix}, although some track with these options. "
                "Check `prns`, `systems`, `start_s` and `duration_s`: lock takes 0.1 s."
            )
    samples = recording.read_samples(recording.first_sample, DIAGNOSIS_SAMPLE_COUNT)
    faults = find_sample_faults(samples, recording.format, stated.rate_hz)
    if faults := faults + ([jammer] if jammer else []):
        return f"{prefix}: {'; '.join(faults)}."
    return (
        f"{prefix}: the samples look like plain noise.\n"
        "Check the antenna, its power supply and the tuning (1575.42 MHz). A wideband jammer has the same effect. "
        "To search every layout and signal, omit `format`, `rate_hz` and `if_hz`."
    )


def explain_failed_probe(name: str, source: ByteSource, layout: SampleFormat | None) -> str:
    """Return the diagnosis of a recording for which the probe found no layout. `layout` is the stated format."""
    raw = source.read(0, 8 * STATISTICS_BYTES)
    if len(raw) < 2**14:
        return f"{name} is too short to hold a satellite's signal: {len(raw)} bytes."
    layout = layout or rank_formats(raw[:STATISTICS_BYTES])[0]
    faults = "; ".join(find_sample_faults(layout.decode(raw)[: 4 * DIAGNOSIS_SAMPLE_COUNT], layout, None))
    return (
        f"{name}: no satellite was found at any sample format, rate or IF. Read as {layout.name}, "
        f"{faults or 'the samples look like plain noise'}.\n"
        "If the signal is weak, jammed or very short, state `format`, `rate_hz` and `if_hz`."
    )


def _contradicts(working: SampleMetadata, stated: SampleMetadata) -> bool:
    has_same_tuning = math.isclose(working.rate_hz, stated.rate_hz, rel_tol=2e-6) and (
        abs(abs(working.if_hz) - abs(stated.if_hz)) < 3e3
    )
    if working.format != stated.format or not has_same_tuning:
        return True
    # With a stated inversion, complex samples are searched on one side only.
    working_hz, stated_hz = (-each.if_hz if each.conjugate else each.if_hz for each in (working, stated))
    return stated.conjugate is not None and stated.format[0] == "c" and abs(working_hz - stated_hz) > 3e3


def _describe_cw_interference(values: Samples, rate_hz: float | None) -> list[str]:
    signal = values[: len(values) // _CW_FFT_SIZE * _CW_FFT_SIZE] @ np.array([1, 1j])[: values.shape[1]]
    if not len(signal):
        return []
    power = (abs(np.fft.fft(signal.reshape(-1, _CW_FFT_SIZE) * np.hanning(_CW_FFT_SIZE))) ** 2).mean(axis=0)
    if values.shape[1] == 1:
        power = power[: _CW_FFT_SIZE // 2]
    peak_bin = int(power.argmax())
    fraction = power.take(range(peak_bin - 2, peak_bin + 3), mode="wrap").sum() / power.sum()
    frequency = f" at {np.fft.fftfreq(_CW_FFT_SIZE)[peak_bin] * rate_hz / 1e3:+.0f} kHz" if rate_hz else ""
    return [f"a CW tone{frequency} holds {fraction:.0%} of the power"] * bool(fraction > _MIN_CW_POWER_FRACTION)
