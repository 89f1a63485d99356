import numpy as np
import pytest

from gnssrx import GnssrxError
from gnssrx.signals.selection import filter_satellites, select_satellites


@pytest.mark.parametrize(
    ("prns", "systems", "expected"),
    [
        (np.array([14, 123]), None, ("G14", "S23")),
        ([14], "E", ("E14",)),
        ([14, "S23"], "all", ("G14", "E14", "S23")),
        (["e14", "G5", "J194", "S123"], None, ("G05", "E14", "J02", "S23")),
        ("E14", "G,E", ("E14",)),
        (None, "J", tuple(f"J{number:02}" for number in range(1, 11))),
    ],
)
def test_select_satellites(prns, systems, expected):
    assert select_satellites(prns, systems) == expected


@pytest.mark.parametrize(("prns", "systems"), [([0], None), (["E14"], "G"), (["X01"], None), ([5.5], None), ([], "G")])
def test_select_satellites_rejects_unknown_satellite(prns, systems):
    with pytest.raises(GnssrxError, match="prns"):
        select_satellites(prns, systems)


@pytest.mark.parametrize(
    ("prns", "systems", "expected"),
    [([5, 123], None, ["G05", "S23"]), (5, "all", ["G05", "C05"]), (["c5", "R7"], None, ["C05", "R07"])],
)
def test_filter_satellites_takes_systems_of_logs(prns, systems, expected):
    assert filter_satellites(["G05", "C05", "R07", "S23"], prns, systems) == expected
