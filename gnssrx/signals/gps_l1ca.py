"""GPS L1 C/A, from IS-GPS-200."""

from gnssrx.signals.bands import L1_HZ
from gnssrx.signals.gold_codes import GOLD_CODE_LENGTH_CHIPS, generate_gold_code
from gnssrx.signals.signal import Signal

# Table 3-Ia
_G2_DELAYS_CHIPS = (
    5, 6, 7, 8, 17, 18, 139, 140, 141, 251, 252, 254, 255, 256, 257, 258,
    469, 470, 471, 472, 473, 474, 509, 512, 513, 514, 515, 516, 859, 860, 861, 862,
)  # fmt: skip

GPS_L1CA = Signal(
    name="gps_l1ca",
    label="GPS L1 C/A",
    system="G",
    rinex_code="1C",
    carrier_hz=L1_HZ,
    chip_rate_hz=1.023e6,
    code_length_chips=GOLD_CODE_LENGTH_CHIPS,
    prns=tuple(range(1, 33)),
    generate_primary_code=lambda prn: generate_gold_code(_G2_DELAYS_CHIPS[prn - 1]),
    symbol_periods=20,
)
