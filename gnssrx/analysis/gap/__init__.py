"""Forecast of a detector's optimism gap from a table of its scores."""

from gnssrx.analysis.gap.forecast import forecast_gap as forecast_gap
