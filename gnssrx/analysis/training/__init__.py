"""The seeded recipe of the forecasters that `gap` ships. `python -m gnssrx.analysis.training` rebuilds them."""
