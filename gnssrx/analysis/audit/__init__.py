"""Audit a detector for shortcuts, leakage and the drift of a frozen threshold."""

from gnssrx.analysis.audit.run import audit as audit
