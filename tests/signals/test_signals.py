import numpy as np
import pytest

from gnssrx import GnssrxError
from gnssrx.core.channel import parse_channel_name
from gnssrx.signals.registry import SIGNALS, get_signal, parse_systems

# IS-GPS-200, table 3-Ia, in octal
GPS_FIRST_TEN_CHIPS = (
    "1440 1620 1710 1744 1133 1455 1131 1454 1626 1504 1642 1750 1764 1772 1775 1776 "
    "1156 1467 1633 1715 1746 1763 1063 1706 1743 1761 1770 1774 1127 1453 1625 1712"
)


def pack_chips(chips):
    return int("".join(str(int(chip < 0)) for chip in chips), 2)


def test_gps_codes_match_specification():
    first_chips = [f"{pack_chips(SIGNALS['G'].generate_code(prn)[:10]):o}" for prn in range(1, 33)]
    assert first_chips == GPS_FIRST_TEN_CHIPS.split()


def test_galileo_codes_match_specification():
    assert pack_chips(SIGNALS["E"].generate_code(1, data_component=True)[:32]) == 0xF5D71013
    assert pack_chips(SIGNALS["E"].generate_code(1)[:32]) == 0xB39340CA
    assert pack_chips(-np.array(SIGNALS["E"].secondary_code)) == 0b0011100000001010110110010


def test_ca_codes_have_gold_code_correlation_values():
    spectra = np.fft.fft([SIGNALS[system].generate_code(prn) for system in "GJS" for prn in SIGNALS[system].prns])
    values = np.fft.ifft(spectra[:, None] * spectra.conj()).real.round()
    assert set(np.unique(values)) == {-65, -1, 63, 1023}
    assert np.sum(values == 1023) == 32 + 10 + 39


@pytest.mark.parametrize("signal", SIGNALS.values(), ids=SIGNALS.keys())
def test_every_signal_is_complete(signal):
    replicas = [signal.generate_replica(prn) for prn in signal.prns]
    assert np.shape(replicas) == (len(signal.prns), signal.code_length_chips * len(signal.subcarrier))
    assert set(np.unique(replicas)) == {-1, 1}
    assert len(np.unique(replicas, axis=0)) == len(signal.prns)
    for prn in signal.prns:
        name = signal.get_channel_id(prn, peak_index=1).name
        assert (get_signal(name), signal.parse_prn(name)) == (signal, prn)
        assert parse_channel_name(name) == (signal.format_satellite(prn), 1)


def test_generate_code_rejects_unknown_prn():
    with pytest.raises(GnssrxError, match="prn=33"):
        SIGNALS["G"].generate_code(33)


def test_parse_systems_accepts_any_case_and_names_unknown_letter():
    assert parse_systems("e, g") == parse_systems(["G", "E"]) == ("G", "E")
    assert parse_systems("all") == ("G", "E", "J", "S")
    with pytest.raises(GnssrxError, match="unknown system X"):
        parse_systems("G,X")
