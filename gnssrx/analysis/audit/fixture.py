"""The audit's fixture: sessions of tones with or without amplitude modulation, each rendered from its parameters."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gnssrx.analysis.stats.metrics import Floats, Mask
from gnssrx.ingest.tables.audit_table import DEVELOPMENT, SHIFTED, TEST, TRAIN

type Sequences = NDArray[np.complex64]

REVISION = 1
NUISANCES = ("snr_db", "frequency_cycles", "phase_cycles", "timing_samples", "echo_gain", "echo_phase_cycles")

_SESSION_COUNTS = {TRAIN: 20, DEVELOPMENT: 5, TEST: 5, SHIFTED: 5}
_PAIRS_PER_SESSION = 50
_SAMPLE_COUNT = 256
_SNRS_DB = np.array([10.0, 20.0, 30.0])
_CENTRE_FREQUENCY_CYCLES = 0.08  # Frequencies are in cycles per sample.
_MODULATION_DEPTH = 0.25
_MODULATION_PERIOD_SAMPLES = 32
_ECHO_DELAY_SAMPLES = 2
_MAX_ECHO_GAIN = 0.3


def draw_records(seed: int, *, defective: bool = False) -> pd.DataFrame:
    """Return the parameters of every sequence. The members of a pair differ only in label and noise.

    Frequency and channel are drawn per session; SNR, phase and timing per pair.

    Args:
        seed: Determines the records exactly.
        defective: In four pairs of five, give the positive the lowest SNR and the negative the highest.
    """
    rng = np.random.default_rng([seed, defective])
    splits = np.repeat(list(_SESSION_COUNTS), list(_SESSION_COUNTS.values()))
    sessions = pd.DataFrame(
        {
            "session": [f"{seed}/{index:02}" for index in range(len(splits))],
            "split": splits,
            "frequency_cycles": _draw_frequencies(rng, splits == SHIFTED),
            **_draw_channels(rng, len(splits)),
        }
    )
    pairs = sessions.merge(pd.Series(range(_PAIRS_PER_SESSION), name="pair"), how="cross")
    pairs["snr_db"] = rng.choice(_SNRS_DB, len(pairs))
    pairs["phase_cycles"] = rng.random(len(pairs))
    pairs["timing_samples"] = rng.uniform(0, _MODULATION_PERIOD_SAMPLES, len(pairs))
    records = pairs.merge(pd.Series([0, 1], name="label"), how="cross")
    records["noise_seed"] = rng.integers(10**15, size=len(records))  # A spreadsheet preserves 15 digits.
    if defective:
        is_confounded = np.repeat(rng.random(len(pairs)) < 0.8, 2)
        confounded_snr_db = np.where(records["label"], _SNRS_DB[0], _SNRS_DB[-1])
        records["snr_db"] = records["snr_db"].mask(is_confounded, confounded_snr_db)
    return records.assign(seed=seed, revision=REVISION, waveform="tone", samples=_SAMPLE_COUNT)


def render(records: pd.DataFrame) -> Sequences:
    """Return one row of samples per record: modulated, passed through an echo, scaled to unit power, plus noise.

    Args:
        records: Rows of records.csv or of `draw_records`, all with the same `samples`.
    """

    def get_column(name: str) -> Floats:
        return np.asarray(records[name].to_numpy(float)[:, None])

    def compute_envelope(delay_samples: int) -> Floats:
        phase = 2 * np.pi * (indices - delay_samples + get_column("timing_samples")) / _MODULATION_PERIOD_SAMPLES
        return np.asarray(1 + _MODULATION_DEPTH * get_column("label") * np.sin(phase))

    indices, frequency = np.arange(records["samples"].iloc[0]), get_column("frequency_cycles")
    echo_phase_cycles = get_column("echo_phase_cycles") - frequency * _ECHO_DELAY_SAMPLES
    echo = get_column("echo_gain") * np.exp(2j * np.pi * echo_phase_cycles)
    tone = np.exp(2j * np.pi * (frequency * indices + get_column("phase_cycles")))
    signal = tone * (compute_envelope(0) + echo * compute_envelope(_ECHO_DELAY_SAMPLES))
    signal /= np.sqrt(np.mean(abs(signal) ** 2, axis=1, keepdims=True))
    noise = np.array([np.random.default_rng(seed).normal(size=2 * len(indices)) for seed in records["noise_seed"]])
    return np.asarray(signal + noise.view(complex) * np.sqrt(10 ** (-get_column("snr_db") / 10) / 2), np.complex64)


def draw_nuisance_twins(records: pd.DataFrame, rng: np.random.Generator) -> dict[str, pd.DataFrame]:
    """Return, for each nuisance, `records` with only that nuisance redrawn."""
    count = len(records)
    snr_index = (_SNRS_DB.searchsorted(records["snr_db"]) + rng.integers(1, len(_SNRS_DB), count)) % len(_SNRS_DB)
    return {
        "noise": records.assign(snr_db=_SNRS_DB[snr_index]),
        "frequency": records.assign(frequency_cycles=_draw_frequencies(rng, np.zeros(count, bool))),
        "shifted frequency": records.assign(frequency_cycles=_draw_frequencies(rng, np.ones(count, bool))),
        "timing": records.assign(timing_samples=rng.uniform(0, _MODULATION_PERIOD_SAMPLES, count)),
        "channel": records.assign(**_draw_channels(rng, count)),
    }


def _draw_frequencies(rng: np.random.Generator, is_shifted: Mask) -> Floats:
    count = len(is_shifted)
    shifted_offsets = rng.choice([-1, 1], count) * rng.uniform(0.02, 0.04, count)
    return _CENTRE_FREQUENCY_CYCLES + np.where(is_shifted, shifted_offsets, rng.uniform(-0.01, 0.01, count))


def _draw_channels(rng: np.random.Generator, count: int) -> dict[str, Floats]:
    return {"echo_gain": rng.uniform(0, _MAX_ECHO_GAIN, count), "echo_phase_cycles": rng.random(count)}
