"""From a manifest of recordings and logs to the gap study's tables, and to labelled windows for training."""

from gnssrx.analysis.batch.run import batch as batch
