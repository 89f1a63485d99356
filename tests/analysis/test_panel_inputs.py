import io

import numpy as np
import pandas as pd
import pytest

from gnssrx import GnssrxError
from gnssrx.analysis.panel_inputs import panel_inputs


def make_table(*channels, source="a"):
    """A channel is (satellite, signal, observable, its value each second); None omits that second."""
    rows = [(source, float(t), *c[:3], value) for c in channels for t, value in enumerate(c[3]) if value is not None]
    return pd.DataFrame(rows, columns=["source", "time_s", "satellite", "signal", "observable", "value"])


def compute_input(name, *channels):
    return panel_inputs(make_table(*channels), baseline_s=2)[name].tolist()


def test_cn0_drop_uses_each_satellites_baseline():
    channels = [
        ("G01", "1C", "cn0_dbhz", [50, 50, 44, 50, None]),
        ("G02", "1C", "cn0_dbhz", [40, 40, 34, 40, 20]),
        ("G03", "1C", "cn0_dbhz", [None, None, 20, 20, 50]),
        ("G01", "2W", "cn0_dbhz", [30, 30, 1, 1, 1]),
    ]
    assert compute_input("cn0_drop_db", *channels) == [0, 0, 6, 0, 10]


@pytest.mark.parametrize(
    ("observable", "levels"), [("power_db", [3, 3, 23]), ("agc_db", [45, 45, 25]), ("agc_count", [5000, 5000, 500])]
)
def test_agc_excess_is_positive_for_more_power(observable, levels):
    assert compute_input("agc_excess_db", ("", "1", observable, levels)) == pytest.approx([0, 0, 20])


def test_sqm_uses_either_metric_and_opposite_signs_do_not_cancel():
    channels = [
        ("G01", "1C", "sqm_imbalance", [0, 0, 0.2, 0]),
        ("G02", "1C", "sqm_imbalance", [0, 0, -0.2, 0]),
        ("G01", "1C", "sqm_ratio", [0.75, 0.75, 0.75, 0.85]),
    ]
    assert compute_input("sqm", *channels) == pytest.approx([0, 0, 0.2, 0.1])


def test_parity_is_one_for_any_degrees_of_freedom():
    channels = ("", "1C", "raim_statistic", [1, 1, 2, 36]), ("", "1C", "raim_dof", [2, 2, 4, 2])
    assert compute_input("parity", *channels) == pytest.approx([1, 1, 1, 6])


def test_missing_inputs_are_absent_or_nan_also_after_csv():
    both = pd.concat(
        [make_table(("G01", "1C", "cn0_dbhz", [40, 38])), make_table(("", "1", "power_db", [1, 4]), source="b")]
    )
    inputs = panel_inputs(both, baseline_s=(0, 1))
    assert list(inputs) == ["cn0_drop_db", "agc_excess_db"]
    np.testing.assert_array_equal(inputs, [[0, np.nan], [2, np.nan], [np.nan, 0], [np.nan, 3]])
    pd.testing.assert_frame_equal(panel_inputs(pd.read_csv(io.StringIO(both.to_csv())), baseline_s=(0, 1)), inputs)
    assert panel_inputs(both, baseline_s=1, pooled=True).to_numpy().tolist() == [[0, 0], [2, 3]]


def test_late_series_has_its_own_baseline_unless_one_is_given(caplog):
    late = make_table(("G01", "1C", "cn0_dbhz", [40] * 4), ("G", "1", "agc_db", [None, None, 9, 4]))
    assert panel_inputs(late, baseline_s=1).agc_excess_db.iloc[-1] == 5
    assert list(panel_inputs(late, baseline_s=(0, 1))) == ["cn0_drop_db"] and "excluded agc_db" in caplog.text


def test_empty_baseline_is_rejected():
    with pytest.raises(GnssrxError, match="a: has no epoch from 5 to 9 s"):
        panel_inputs(make_table(("G01", "1C", "cn0_dbhz", [40])), baseline_s=(5, 9))
