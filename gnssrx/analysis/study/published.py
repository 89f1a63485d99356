"""The results that "Anticipating the Optimism Gap" reports, with the keys of a study summary."""

from typing import Any

PAPER: dict[str, Any] = {
    "gap_by_severity": {"0.8": 0.002, "0.6": 0.010, "0.4": 0.019, "0.2": 0.064},
    "trends": 52,
    "trends_positive": 42,
    "trends_significant": 30,
    "mean_spearman": 0.50,
    "gap_by_family": {"physics": 0.029, "learned_single": 0.033, "learned_full": 0.013},
    "gap_by_class": {"jamming": 0.025, "time_spoofing": 0.011, "position_spoofing": 0.030, "multipath": 0.029},
    "r2_leave_detector_out": 0.47,
    "rmse_leave_detector_out": 0.028,
    "p_leave_detector_out": 0.0005,
    "r2_leave_class_out": 0.46,
    "rmse_leave_class_out": 0.029,
    "p_leave_class_out": 0.0005,
    "r2_shape_only": {"detector": 0.34, "class": 0.27},
    "r2_no_self_slope": {"detector": 0.45, "class": 0.43},
}
