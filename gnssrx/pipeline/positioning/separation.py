"""The authentic and the spoofed solution, from measurements of two peaks per satellite."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gnssrx.navigation.pvt.raim import DEFAULT_FALSE_ALARM
from gnssrx.navigation.pvt.solver import DEFAULT_MASK_DEG, Fixes, solve_pvt
from gnssrx.navigation.separation.authenticity import SolutionLabels, label_solutions
from gnssrx.navigation.separation.grouping import group_peaks
from gnssrx.pipeline.positioning.measurement_set import MeasurementSet, check_measurements, set_receiver_clock


class SeparatedSolutions(NamedTuple):
    """All three have one epoch per solution, so a time with two solutions occurs twice, in either order."""

    measurements: MeasurementSet
    fixes: Fixes
    labels: SolutionLabels


def separate_solutions(
    measurements: MeasurementSet, mask_deg: float = DEFAULT_MASK_DEG, false_alarm: float = DEFAULT_FALSE_ALARM
) -> SeparatedSolutions:
    """Group, solve and label `measurements` from a `MeasurementGenerator` with `peaks=2`.

    Both solutions refer to one receiver clock. `mask_deg` and `false_alarm` are as for `solve_pvt`.
    """
    check_measurements(measurements)
    groups = group_peaks(measurements.ranges, measurements.navigation)
    fixes = solve_pvt(groups.ranges, measurements.navigation, mask_deg=mask_deg, false_alarm=false_alarm)
    labels = label_solutions(groups, fixes, measurements.ranges, measurements.peak_searches)
    grouped = replace(measurements, ranges=groups.ranges, clock_segment=np.zeros_like(groups.source_epoch))
    return SeparatedSolutions(*set_receiver_clock(grouped, fixes, labels.authenticity != "spoofed"), labels)
