import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gnssrx.core.errors import GnssrxError
from gnssrx.ingest.samples import encode, sample_format
from gnssrx.ingest.samples.multiplex import select_channel

WORDS = ["i8", "u8"] + [f"{t}_{order}" for t in ("i16", "u16", "i32", "u32", "f32", "f64") for order in ("le", "be")]
CODES = ["1", *(bits + encoding for bits in "24" for encoding in ("", "_sm", "_ms", "_ob"))]
PACKED = [code + layout for code in CODES for layout in ("", "_lsb", "_unpacked")] + ["3_sm_unpacked"]


def decode(name, data):
    return sample_format(name).decode(np.frombuffer(data, np.uint8))


@pytest.mark.parametrize("word", WORDS)
@given(kind=st.sampled_from("cr"), data=st.binary(max_size=700))
def test_word_decoding_matches_numpy(word, kind, data):
    bits, _, order = word[1:].partition("_")
    stored, columns = np.dtype(f"{'>' if order == 'be' else '<'}{word[0]}{int(bits) // 8}"), 1 + (kind == "c")
    decoded = decode(kind + word, data)
    with np.errstate(all="ignore"):
        values = np.frombuffer(data, stored, len(data) // (stored.itemsize * columns) * columns).astype(float)
        values -= 2 ** (int(bits) - 1) if word[:3] in ("u16", "u32") else 0
        np.testing.assert_array_equal(decoded, values.astype(np.float32).reshape(-1, columns))
    assert decoded.flags.c_contiguous
    assert decoded.dtype == {"8": stored, "16": np.int16}.get(bits, np.float32)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("r1", [[-1], [-1], [-1], [1], [1], [-1], [1], [1]]),
        ("c1_lsb", [[1, 1], [-1, 1], [1, -1], [-1, -1]]),
        ("r2", [[1], [3], [-3], [-1]]),
        ("c2_lsb", [[-1, -3], [3, 1]]),
        ("c4", [[3, -9]]),
        ("r4_lsb", [[-9], [3]]),
        ("r2_sm", [[1], [3], [-1], [-3]]),  # MAX2769
        ("c2_sm_lsb", [[-3, -1], [3, 1]]),
        ("r2_ms", [[-1], [1], [-3], [3]]),  # NTLab
        ("r2_ob", [[-3], [-1], [1], [3]]),
        ("r2_sm_unpacked", [[-3]]),
        ("r3_sm_unpacked", [[7]]),
    ],
)
def test_low_bit_formats_decode_known_byte(name, expected):
    assert decode(name, bytes([0b00011011])).tolist() == expected


@pytest.mark.parametrize("word", WORDS + PACKED)
@settings(max_examples=12)
@given(kind=st.sampled_from("cr"), seed=st.integers(0, 99), scale=st.sampled_from([1, 9, 300, 1e5, 1e10]))
def test_encoding_gives_the_nearest_value_in_range(word, kind, seed, scale):
    layout = sample_format(kind + word)
    values = (np.random.default_rng(seed).normal(size=(64, 1 + layout.is_complex)) * scale).astype(np.float32)
    data = encode(values.view(np.complex64 if layout.is_complex else np.float32).ravel(), layout.name)
    assert len(data) == 64 // layout.frame_samples * layout.frame_bytes
    assert data == encode(values, layout.name)
    error = 1 if word in PACKED else 0.5 if layout.full_scale else 0
    np.testing.assert_allclose(decode(layout.name, data), values.clip(*layout.full_scale or (None, None)), 0, error)


@settings(max_examples=150)
@given(
    name=st.tuples(st.sampled_from("cr"), st.sampled_from(WORDS[:6] + PACKED)).map("".join),
    channel_count=st.integers(1, 8),
    random=st.randoms(),
)
def test_channel_selection_equals_strided_decoding(name, channel_count, random):
    data, channel = random.randbytes(32 * channel_count), random.randint(1, channel_count)
    selected = select_channel(sample_format(name), channel, channel_count).decode(np.frombuffer(data, np.uint8))
    np.testing.assert_array_equal(selected, decode(name, data)[channel - 1 :: channel_count])


def test_encoding_rejects_wrong_kind_or_count():
    with pytest.raises(GnssrxError, match="cannot hold complex"):
        encode(np.ones(8, complex), "ri8")
    with pytest.raises(GnssrxError, match="multiple of 4"):
        encode(np.ones(7, complex), "c1")


def test_decoding_into_a_buffer_leaves_the_input_writable():
    raw, out = np.arange(8, dtype=np.uint8), np.zeros(100, np.uint8)
    assert np.shares_memory(sample_format("ci16_be").decode(raw, out), out)
    assert out.view(np.int16)[:5].tolist() == [0x0001, 0x0203, 0x0405, 0x0607, 0]
    assert raw.flags.writeable


def test_format_names_are_normalised_and_validated():
    assert [sample_format(n).name for n in (" CI16_LE", "ci16", "cu8_le", "R2_LSB")] == [
        "ci16_le", "ci16_le", "cu8", "r2_lsb",
    ]  # fmt: skip
    for name in ("", "int16", "cf16_le", "c3", "c2_be", "r1_sm", "r2_lsb_unpacked"):
        with pytest.raises(GnssrxError, match="not a sample format"):
            sample_format(name)


def test_native_types_are_views_and_do_not_import_numba():
    script = """
import sys, numpy as np
from gnssrx.ingest.samples import sample_format
raw = np.zeros(64, np.uint8)
assert all(np.shares_memory(sample_format(n).decode(raw), raw) for n in ("ci8", "ru8", "ci16_le", "cf32_le"))
assert "numba" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
