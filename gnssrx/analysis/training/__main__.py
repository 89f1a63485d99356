"""Rebuild the models file of `gap`."""

import numpy as np

from gnssrx.analysis.gap.forecasters import MODELS_FILE
from gnssrx.analysis.training.models import train_models

if __name__ == "__main__":
    np.savez_compressed(MODELS_FILE, allow_pickle=False, **train_models())
