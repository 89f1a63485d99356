import contextlib
from collections.abc import Sequence
from datetime import date, datetime
from typing import Literal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gnssrx.core.errors import GnssrxError
from gnssrx.ingest.typed_toml import convert_table

KEY_TYPES = {"step_s": float, "prns": Sequence[int | str] | None, "mode": Literal["fast", "slow"], "time": datetime}
TOML_VALUES = st.recursive(
    st.booleans() | st.integers() | st.floats() | st.text() | st.dates() | st.times() | st.datetimes(),
    lambda values: st.lists(values, max_size=3) | st.dictionaries(st.text(), values, max_size=2),
    max_leaves=4,
)


@pytest.mark.parametrize(
    ("key", "value", "expected"),
    [("step_s", 2, 2.0), ("step_s", np.float32(0.5), 0.5), ("prns", 5, [5]), ("prns", (5, "E11"), [5, "E11"]),
     ("mode", "FAST", "fast"), ("time", date(2024, 6, 1), datetime(2024, 6, 1)),
     ("time", "2024-06-01 12:30", datetime(2024, 6, 1, 12, 30))],
)  # fmt: skip
def test_value_is_converted_to_its_type(key, value, expected):
    converted = convert_table({key: value}, KEY_TYPES, "at the top")[key]
    assert (converted, type(converted)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("table", "message"),
    [({"step_s": True}, "step_s=True at the top: it must be a number"), ({"mode": "x"}, "one of fast, slow"),
     ({"prns": [1.5]}, "a whole number or text in quotes, or a list"), ({"step": 1}, "Did you mean step_s")],
)  # fmt: skip
def test_error_names_the_key_and_the_expected_type(table, message):
    with pytest.raises(GnssrxError, match=message):
        convert_table(table, KEY_TYPES, "at the top")


@given(key=st.sampled_from(list(KEY_TYPES)), value=TOML_VALUES)
def test_any_toml_value_is_rejected_or_has_the_declared_type(key, value):
    with contextlib.suppress(GnssrxError):
        converted = convert_table({key: value}, KEY_TYPES, "at the top")[key]
        assert type(converted) is {"step_s": float, "prns": list, "mode": str, "time": datetime}[key]
