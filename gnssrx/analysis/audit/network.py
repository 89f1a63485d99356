"""The sequence detector: a small convolutional network on I and Q. It requires the extra `neural`."""

import contextlib
from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray

from gnssrx.analysis.audit.fixture import Sequences
from gnssrx.analysis.stats.metrics import Floats

_CHANNEL_COUNT = 16
_KERNEL_WIDTH = 9
_BATCH_SIZE = 64
_LEARNING_RATE = 0.003


@contextlib.contextmanager
def _use_single_thread() -> Iterator[None]:
    """Training amplifies rounding, so the result would otherwise depend on the core count."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


class SequenceNetwork:
    """Two convolutions with ReLU, an average over time and a linear layer, trained by Adam."""

    def __init__(self, seed: int, step_count: int) -> None:
        self._seed, self._step_count = seed, step_count
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            # Channels-last images of height 1 use the fastest CPU kernels.
            self._layers = torch.nn.Sequential(
                torch.nn.Conv2d(2, _CHANNEL_COUNT, (1, _KERNEL_WIDTH)),
                torch.nn.ReLU(inplace=True),
                torch.nn.Conv2d(_CHANNEL_COUNT, _CHANNEL_COUNT, (1, _KERNEL_WIDTH)),
                torch.nn.ReLU(inplace=True),
                torch.nn.AdaptiveAvgPool2d(1),
                torch.nn.Flatten(),
                torch.nn.Linear(_CHANNEL_COUNT, 1),
            )

    @_use_single_thread()
    def fit(self, sequences: Sequences, impaired: NDArray[np.bool_]) -> None:
        optimiser = torch.optim.Adam(self._layers.parameters(), _LEARNING_RATE)
        for batch in np.random.default_rng(self._seed).integers(len(sequences), size=(self._step_count, _BATCH_SIZE)):
            optimiser.zero_grad()
            targets = torch.from_numpy(impaired[batch]).float()
            loss = torch.nn.functional.binary_cross_entropy_with_logits(
                self._compute_log_odds(sequences[batch]), targets
            )
            torch.autograd.backward(loss)
            optimiser.step()

    @_use_single_thread()
    def score(self, sequences: Sequences) -> Floats:
        """Return probabilities, in double precision so that they saturate late."""
        with torch.no_grad():
            parts = [
                self._compute_log_odds(part) for part in np.array_split(sequences, len(sequences) // _BATCH_SIZE + 1)
            ]
            return np.asarray(torch.cat(parts).double().sigmoid())

    def _compute_log_odds(self, sequences: Sequences) -> torch.Tensor:
        images = torch.view_as_real(torch.from_numpy(sequences))[:, None].permute(0, 3, 1, 2)
        log_odds: torch.Tensor = self._layers(images)
        return log_odds[:, 0]
