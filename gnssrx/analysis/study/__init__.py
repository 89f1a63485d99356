"""The optimism-gap study: how much AUC a detector loses under a shift, and whether that can be predicted."""

from gnssrx.analysis.study.run import study as study
