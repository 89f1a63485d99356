"""The results of one pass over a recording, tracks or a log, reduced to the resolution of a figure."""

from gnssrx.analysis.overview.run import overview as overview
