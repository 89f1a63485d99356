"""The ground truth of an attack or an impairment."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from gnssrx.synth.curves import Curve, Floats, integrate_curve


@dataclass(frozen=True, eq=False)
class SpoofedTrajectory:
    """The navigation solution that a spoofer's code phases imply, minus the true solution.

    Attributes:
        satellites: Names of the spoofed satellites.
        initial_clock_offset_m: Receiver clock bias offset at time 0. Positive lengthens every pseudorange.
        clock_rate_m_s: Rate of that offset.
        initial_position_offset_m: East, north and up position offset at time 0.
        velocity_m_s: East, north and up rate of that offset.
    """

    satellites: tuple[str, ...]
    initial_clock_offset_m: float
    clock_rate_m_s: Curve = field(repr=False)
    initial_position_offset_m: tuple[float, ...]
    velocity_m_s: tuple[Curve, ...] = field(repr=False)

    def compute_clock_offset_m(self, time_s: ArrayLike) -> Floats:
        """Return the spoofed minus the true receiver clock bias at `time_s`."""
        return self.initial_clock_offset_m + integrate_curve(self.clock_rate_m_s, time_s)

    def compute_position_offset_m(self, time_s: ArrayLike) -> Floats:
        """Return the spoofed minus the true position at `time_s`, with east, north, up on the last axis."""
        displacement_m = np.stack([integrate_curve(velocity, time_s) for velocity in self.velocity_m_s], axis=-1)
        return np.asarray(displacement_m + self.initial_position_offset_m)


@dataclass(frozen=True)
class Label:
    """One interval of a scene.

    Attributes:
        start_s: Onset.
        end_s: End, or the end of the scene.
        kind: "jamming" or "spoofing" for an attack. "multipath", "blockage", "antenna" and "gain" are benign.
        comment: A description with the main parameter.
        trajectory: For spoofing, the solution that the spoofing signals imply.
    """

    start_s: float
    end_s: float
    kind: str
    comment: str = ""
    trajectory: SpoofedTrajectory | None = field(default=None, repr=False, compare=False)

    def __str__(self) -> str:
        return f"{self.start_s:g} to {self.end_s:g} s: {self.comment}"
