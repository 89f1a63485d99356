from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gnssrx.core.errors import GnssrxError
from gnssrx.ingest.samples.encodings import compute_levels
from gnssrx.ingest.sidecars import find_sidecar

TWO_BIT_VALUES = {
    "TC": [0, 1, -2, -1], "TCA": [1, 3, -3, -1], "OB": [-2, -1, 0, 1], "OBA": [-3, -1, 1, 3], "SM": [0, 1, 0, -1],
    "SMA": [1, 3, -1, -3], "MS": [0, 0, 1, -1], "MSA": [1, -1, 3, -3], "OG": [-2, -1, 1, 0], "OGA": [-3, -1, 3, 1],
}  # fmt: skip


def format_tags(**fields):
    return "".join(f"<{tag}>{value}</{tag}>" for tag, value in fields.items())


def format_stream(band="L1", **fields):
    plain = {"ratefactor": 1, "quantization": 8, "packedbits": 16, "format": "IQ", "encoding": "TC"}
    return f'<stream id="{band}">{format_tags(**plain | fields)}<band id="{band}"/></stream>'


def read_lump(directory, lump, *, block="", file="", centre_mhz=1575.42, translated_mhz=0, inverted="false", **chunk):
    (directory / "x.dat").write_bytes(bytes(100))
    (directory / "x.xml").write_text(f"""<metadata xmlns="http://www.ion.org/standards/sdrwg/schema/metadata.xsd">
        <file><url>C:\\old directory\\x.dat</url><lane id="a"/>{file}</file>
        <lane id="a"><system id="s"/>
          <block>{block}<chunk>{format_tags(**{"sizeword": 1, "countwords": 2} | chunk)}
            <lump>{lump}</lump></chunk></block>
        </lane>
        <system id="s"><freqbase format="kHz">5000</freqbase></system>
        <band id="L1">
          {format_tags(centerfreq=centre_mhz * 1e6, translatedfreq=translated_mhz * 1e6, inverted=inverted)}</band>
        <band id="L5">{format_tags(centerfreq=1176.45e6, translatedfreq=0)}</band></metadata>""")
    return find_sidecar(directory / "x.xml")


def decode(sidecar, data):
    return sidecar.format.decode(np.frombuffer(bytes(data), np.uint8))


@pytest.mark.parametrize("encoding", TWO_BIT_VALUES)
def test_two_bit_encodings_match_standard(tmp_path, encoding):
    sidecar = read_lump(tmp_path, format_stream(quantization=2, packedbits=2, format="IF", encoding=encoding))
    assert decode(sidecar, [0b00_01_10_11]).ravel().tolist() == TWO_BIT_VALUES[encoding]


@given(
    bits=st.sampled_from([1, 2, 3, 4, 5, 8, 9]), columns=st.integers(1, 2), factor=st.integers(1, 3),
    spare=st.sampled_from([0, 1, 4]), other=st.sampled_from([0, 3, 8]), size=st.sampled_from([1, 2, 4, 8]),
    more_words=st.integers(0, 2), flips=st.tuples(*[st.booleans()] * 6), random=st.randoms(),
)  # fmt: skip
def test_any_packing_matches_a_bit_by_bit_reading(
    tmp_path_factory, bits, columns, factor, spare, other, size, more_words, flips, random
):
    big, head, *rightward = flips
    word_shift, lump_shift, shift, alignment = ("Right" if right else "Left" for right in rightward)
    used = bits * columns * factor
    lump_bits = other + used + spare
    words = -(-lump_bits // (8 * size)) + more_words
    lump = format_tags(shift=lump_shift) + (format_stream("L5", packedbits=other) if other else "")
    lump += format_stream(ratefactor=factor, quantization=bits, packedbits=used + spare,
                          format=("IF", "IQ")[columns - 1], shift=shift, alignment=alignment)  # fmt: skip
    sidecar = read_lump(tmp_path_factory.mktemp("ion"), lump, sizeword=size, countwords=words, wordshift=word_shift,
                 endian="Big" if big else "Little", padding="Head" if head else "Tail")  # fmt: skip

    def split_items(items, length, direction="Left"):
        cut = [items[n : n + length] for n in range(0, len(items) - length + 1, length)]
        return cut[::-1] if direction == "Right" else cut

    data, expected = random.randbytes(3 * size * words), []
    for chunk in split_items(data, size * words):
        numbers = [int.from_bytes(word, "big" if big else "little") for word in split_items(chunk, size, word_shift)]
        digits = "".join(f"{number:0{8 * size}b}" for number in numbers)
        for one in split_items(digits[len(digits) % lump_bits if head else 0 :], lump_bits, lump_shift):
            ours = one[-used:] if alignment == "Right" else one[other : other + used]
            for sample in split_items(ours, bits * columns, shift):
                expected.append([int(code, 2) - (int(code[0]) << bits) for code in split_items(sample, bits)])
    assert decode(sidecar, data)[:, :: -1 if sidecar.conjugate else 1].tolist() == expected


@pytest.mark.parametrize(
    ("fields", "chunk", "name", "conjugate"),
    [
        ({}, {"countwords": 4096}, "ci8", False),
        ({"format": "QI", "encoding": "OB"}, {}, "cu8", True),
        ({"format": "QIn"}, {}, "ci8", False),
        ({"format": "IQn", "quantization": 16, "packedbits": 32}, {"sizeword": 2, "endian": "Big"}, "ci16_be", True),
        ({"quantization": 16, "packedbits": 32}, {"sizeword": 4}, "ci16_le", True),
        ({"quantization": 32, "packedbits": 64, "encoding": "FP"}, {"sizeword": 4}, "cf32_le", False),
        ({"quantization": 4, "packedbits": 8, "encoding": "TCA"}, {}, "c4", False),
    ],
)
def test_standard_layout_is_reported_by_format_name(tmp_path, fields, chunk, name, conjugate):
    sidecar = read_lump(tmp_path, format_stream(**fields), **chunk)
    assert (sidecar.format.name, sidecar.conjugate) == (name, conjugate)


@pytest.mark.parametrize("encoding", ["TC", "TCA", "OB"])
@pytest.mark.parametrize(("word_bytes", "word_count", "bit_count"), [(1, 3, 12), (3, 1, 12), (4, 1, 10), (4, 1, 12)])
def test_wide_field_pairs_match_level_table(tmp_path, encoding, word_bytes, word_count, bit_count):
    frame_bytes, data = word_bytes * word_count, np.random.default_rng(0).bytes(1200)
    lump = format_stream(quantization=bit_count, packedbits=8 * frame_bytes, encoding=encoding, alignment="Right")
    sidecar = read_lump(tmp_path, lump, sizeword=word_bytes, countwords=word_count, endian="Little")
    order = "big" if word_bytes == 1 else "little"
    words = np.array([int.from_bytes(data[n : n + frame_bytes], order) for n in range(0, 1200, frame_bytes)])
    codes = np.column_stack([words >> bit_count, words]) % 2**bit_count
    np.testing.assert_array_equal(decode(sidecar, data), compute_levels(encoding.lower(), bit_count)[codes])


@pytest.mark.parametrize("word_bytes", [2, 4, 8])
def test_twelve_bit_values_run_across_little_endian_words(tmp_path, word_bytes):
    lump, data = format_stream(quantization=12, packedbits=24), np.random.default_rng(0).bytes(240)
    expected = decode(read_lump(tmp_path, lump, countwords=3), data)
    sidecar = read_lump(tmp_path, lump, sizeword=word_bytes, countwords=3, endian="Little")
    np.testing.assert_array_equal(decode(sidecar, np.frombuffer(data, f"u{word_bytes}").byteswap()), expected)


def test_channel_selects_stream(tmp_path):
    read_lump(tmp_path, format_stream() + format_stream("L5"), countwords=4)
    assert decode(find_sidecar(tmp_path / "x.xml", channel=2, any_band=True), range(4)).tolist() == [[2, 3]]


def test_twelve_bit_values_decode_known_bytes(tmp_path):
    sidecar = read_lump(tmp_path, format_stream(quantization=12, packedbits=24), countwords=3)
    assert decode(sidecar, [0x80, 0x01, 0x23]).tolist() == [[-2048, 0x123]]
    assert sidecar.format.full_scale == (-2048, 2047)


def test_block_headers_and_footers_are_skipped(tmp_path):
    lump, edges = format_stream("L5") + format_stream(), {"sizeheader": 3, "sizefooter": 1}
    sidecar = read_lump(tmp_path, lump, countwords=4, block=format_tags(cycles=2, **edges), file=format_tags(offset=7))
    assert decode(sidecar, range(30)).tolist() == [[5, 6], [9, 10], [17, 18], [21, 22]]
    assert sidecar.spans == ((7, 93),)
    assert read_lump(tmp_path, format_stream(), block=format_tags(cycles=0, **edges)).spans == ((3, 96),)


@pytest.mark.parametrize(
    ("order", "band", "if_hz", "conjugate"),
    [
        ("IQ", {"centre_mhz": 1575, "translated_mhz": 0}, 420e3, False),
        ("IQ", {"centre_mhz": 1575, "translated_mhz": 0.42}, 420e3, False),
        ("IQ", {"centre_mhz": 1576, "translated_mhz": 1}, 420e3, False),
        ("IQ", {"centre_mhz": 1576, "translated_mhz": 1, "inverted": "true"}, -1.58e6, True),
        ("IF", {"translated_mhz": 1.25, "inverted": "true"}, -1.25e6, None),
    ],
)
def test_band_gives_if_and_inversion(tmp_path, order, band, if_hz, conjugate):
    sidecar = read_lump(tmp_path, format_stream(format=order), **band)
    assert (sidecar.if_hz, sidecar.conjugate) == (if_hz, conjugate)


@pytest.mark.parametrize(
    ("lump", "cause"),
    [
        (format_stream("L5"), "1176.45 MHz .GPS L5"),
        (format_stream(encoding="BIN"), "<encoding> is 'BIN'"),
        (format_stream(packedbits=8), "samples need 16"),
        (format_stream(quantization="many"), "<quantization> is 'many'"),
        (format_stream("L2"), "<band> L2 has no <centerfreq>"),
        (format_stream() + '<lane id="a"/>', "circular"),
        ("", "no <file> with a <stream>"),
    ],
    ids=range(7),
)
def test_invalid_metadata_error_names_cause(tmp_path, lump, cause):
    with pytest.raises(GnssrxError, match=cause):
        read_lump(tmp_path, lump)


def test_the_real_multiplexed_capture_equals_its_published_decoding(shared_data):
    sidecar = find_sidecar(shared_data / "iq/ion/JRC/150408_125245_UTC.dat")
    assert (sidecar.rate_hz, sidecar.if_hz, sidecar.conjugate) == (5e6, -48750, True)
    assert sidecar.start_time == datetime(2015, 4, 8, 17, 30, tzinfo=UTC)
    reference = np.fromfile(shared_data / "iq/ion/JRC/ref_1.dat", np.int8).reshape(-1, 2)
    np.testing.assert_array_equal(decode(sidecar, sidecar.data_path.read_bytes()) * [1, -1], reference)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("CODC/20170911_1118Z.sdrx", ("ci16_le", 5e6, 0)),
        ("IFEN/SX3_AltBOC_DualRF.smfx", ("r2_lsb", 20e6, 5000445.88566)),
    ],
)
def test_real_metadata_is_found_from_either_file(shared_data, name, expected):
    sidecar = find_sidecar(shared_data / "iq/ion" / name)
    assert (sidecar.format.name, sidecar.rate_hz, sidecar.if_hz) == expected
    assert find_sidecar(sidecar.data_path) == sidecar
