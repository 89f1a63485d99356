import inspect
import pickle
import pydoc
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gnssrx
from gnssrx.core.argument_types import check_argument_type
from gnssrx.core.recording import PathLike, Source

FUNCTION_NAMES = [name for name in gnssrx.__all__ if inspect.isfunction(getattr(gnssrx, name))]


@pytest.mark.parametrize(
    ("annotation", "valid_values", "invalid_values"),
    [
        (float | None, [1, np.float32(2), np.array(3.0), None], ["4e6", [1.0], 1j, np.ones(2)]),
        (int, [np.int64(2)], [2.5, None]),
        (bool, [np.True_, 0], ["no"]),
        (Sequence[int | str], [range(3), np.arange(3), {"G05"}, pd.Series([5]), iter([5])], [5, "G05", [5.5]]),
        (PathLike, ["x", Path("x")], [5, b"x"]),
        (Source, ["-", np.zeros(3), b"xy", [np.zeros(3), bytearray(2)]], [5, [1.0], pd.DataFrame({"a": [1]}), None]),
        (Mapping[str, float], [{}], [[]]),
        (Callable[[float], None], [print], ["print"]),
    ],
)
def test_check_argument_type(annotation, valid_values, invalid_values):
    for value in valid_values:
        check_argument_type("x", value, annotation)
    for value in invalid_values:
        with pytest.raises(gnssrx.GnssrxError, match=r"Invalid x=.*: expected"):
            check_argument_type("x", value, annotation)


def test_errors_name_parameter_value_and_remedy():
    with pytest.raises(gnssrx.GnssrxError, match=re.escape("Invalid rate_hz='4e6' (str): expected a number.")):
        gnssrx.track("x.bin", rate_hz="4e6")
    with pytest.raises(gnssrx.GnssrxError, match=r"'rate'. Did you mean rate_hz\?"):
        gnssrx.track("x.bin", rate=4e6)
    with pytest.raises(TypeError, match="source"):
        gnssrx.track()


@pytest.mark.parametrize("name", FUNCTION_NAMES)
def test_function_rejects_wrong_type_of_first_argument(name):
    function = getattr(gnssrx, name)
    parameters = list(inspect.signature(function).parameters.values())
    required_count = sum(p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters)
    with pytest.raises(gnssrx.GnssrxError):
        function(*[object()] * max(required_count, 1))


@pytest.mark.parametrize("name", FUNCTION_NAMES)
def test_docstring_names_every_parameter(name):
    function = getattr(gnssrx, name)
    parameters = inspect.signature(function).parameters
    assert [parameter for parameter in parameters if not re.search(rf"\b{parameter}\b", function.__doc__)] == []


def test_help_lists_recording_options():
    text = pydoc.render_doc(gnssrx.track)
    assert "rate_hz: float | None = None" in text and "rate_hz: Sample rate." in text


def test_public_function_can_be_sent_to_worker_process():
    assert pickle.loads(pickle.dumps(gnssrx.track)) is gnssrx.track


def test_generate_code_matches_specification():
    """IS-GPS-200 gives the first ten chips of PRN 1 as octal 1440. E1-B of PRN 1 begins with hexadecimal F5D7."""
    assert "".join(map(str, (1 - gnssrx.generate_code("g1")[:10]) // 2)) == f"{0o1440:b}"
    assert "".join(map(str, (1 - gnssrx.generate_code("E01", data_component=True)[:16]) // 2)) == f"{0xF5D7:b}"
    np.testing.assert_equal(gnssrx.generate_code(123), gnssrx.generate_code("S23"))
    sampled = gnssrx.generate_code("E11", rate_hz=4.092e6).reshape(4092, 4)
    np.testing.assert_equal(sampled, np.outer(gnssrx.generate_code("E11"), [1, 1, -1, -1]))
    assert len(gnssrx.generate_code(5, rate_hz=25e6)) == 25_000
