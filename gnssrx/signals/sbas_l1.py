"""SBAS L1, from RTCA DO-229: C/A codes with 500 symbols per second."""

from dataclasses import replace

from gnssrx.signals.gold_codes import generate_gold_code
from gnssrx.signals.gps_l1ca import GPS_L1CA

_PRNS = tuple(range(120, 159))
_G2_DELAYS_CHIPS = (
    145, 175, 52, 21, 237, 235, 886, 657, 634, 762, 355, 1012, 176, 603, 130, 359, 595, 68, 386, 797,
    456, 499, 883, 307, 127, 211, 121, 118, 163, 628, 853, 484, 289, 811, 202, 1021, 463, 568, 904,
)  # fmt: skip

SBAS_L1 = replace(
    GPS_L1CA,
    name="sbas_l1",
    label="SBAS L1",
    system="S",
    prns=_PRNS,
    prn_offset=100,
    generate_primary_code=lambda prn: generate_gold_code(_G2_DELAYS_CHIPS[prn - _PRNS[0]]),
    symbol_periods=2,
    max_doppler_hz=1e3,
)
