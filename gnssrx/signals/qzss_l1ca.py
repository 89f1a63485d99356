"""QZSS L1 C/A, from IS-QZSS-PNT. It differs from GPS L1 C/A only in its codes."""

from dataclasses import replace

from gnssrx.signals.gold_codes import generate_gold_code
from gnssrx.signals.gps_l1ca import GPS_L1CA

_PRNS = tuple(range(193, 203))
_G2_DELAYS_CHIPS = (339, 208, 711, 189, 263, 537, 663, 942, 173, 900)

QZSS_L1CA = replace(
    GPS_L1CA,
    name="qzss_l1ca",
    label="QZSS L1 C/A",
    system="J",
    prns=_PRNS,
    prn_offset=192,
    max_doppler_hz=3.5e3,
    generate_primary_code=lambda prn: generate_gold_code(_G2_DELAYS_CHIPS[prn - _PRNS[0]]),
)
