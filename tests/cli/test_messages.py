import pytest

from gnssrx.cli.messages import rewrite_parameter_names
from gnssrx.cli.track import run_command


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Invalid rate_hz=5: set `if_hz` too.", "Invalid --rate=5: set --if too."),
        ("Pass force=True (conjugate=False).", "Pass --force (--no-conjugate)."),
        ("Choose another `output`, and run `gnssrx info`.", "Choose another --output, and run `gnssrx info`."),
        ("data/format=ci8/x.bin has end_s=3 and --format=ci8", "data/format=ci8/x.bin has end_s=3 and --format=ci8"),
    ],
)
def test_parameter_names_become_option_names(message, expected):
    assert rewrite_parameter_names(message, run_command) == expected


def test_prn_option_takes_numbers_names_and_ranges():
    context = run_command.make_context("track", ["x.bin", "--prn=5,7-8 g3", "--prn=E11-E12,s23"])
    assert context.params["prns"] == [5, 7, 8, "G03", "E11", "E12", "S23"]
