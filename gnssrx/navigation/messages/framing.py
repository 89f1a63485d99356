"""Frame synchronisation: between data symbols and LNAV subframes or I/NAV pages."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from gnssrx.navigation.gps_time import Floats
from gnssrx.navigation.messages import inav, lnav

FRAME_DTYPE = np.dtype(
    [("row", "i8"), ("tow_s", "i8"), ("week", "i8"), ("inverted", "?"), ("complete", "?"), ("words", "u4", 10)]
)
"""A subframe or page that starts at `row`. `tow_s` and `week` are -1 if it lacks them.

`inverted` is the polarity of the symbols. Unless it is `complete`, only the words that give `tow_s` passed parity.
"""

_LNAV_WORD_STARTS = np.arange(10) * lnav.WORD_BITS

_INAV_SYNC_PATTERN = np.array([0, 1, 0, 1, 1, 0, 0, 0, 0, 0], np.uint8)
_INAV_PART_SYMBOL_COUNT = 250
_INAV_PART_BIT_COUNT = 120
_INTERLEAVER_ROWS, _INTERLEAVER_COLUMNS = 8, 30
_MAX_SYNC_ERROR_COUNT = 3  # in the two patterns of a page


def find_lnav_subframes(rows: NDArray[np.intp], soft_symbols: Floats) -> NDArray[np.void]:
    """Return a `FRAME_DTYPE` record for each valid TLM and HOW pair, in either polarity. Data can mimic one.

    `rows` and `soft_symbols` are as `find_symbols` returns them.
    """
    bits = soft_symbols < 0
    if len(bits) < 2 * lnav.WORD_BITS:
        return np.empty(0, FRAME_DTYPE)
    # Each word is read with D29* and D30*. They are zero before a subframe, which supplies them at the first bit.
    extended = np.concatenate([~bits[:1], ~bits[:1], bits])
    words = np.packbits(sliding_window_view(extended, 32), axis=1).view(">u4")[:, 0].astype(np.uint32)
    starts = np.flatnonzero(lnav.extract_data_words(words[: -lnav.WORD_BITS]) >> 16 == lnav.PREAMBLE)
    trailing_bits = np.where(bits[starts], 0, 3)
    starts = starts[(words[starts] >> 30 == trailing_bits) & (words[starts + lnav.WORD_BITS] & 3 == trailing_bits)]
    word_indices = starts[:, None] + _LNAV_WORD_STARTS
    candidates = words.take(word_indices, mode="clip")
    is_valid = lnav.check_parity(candidates) & (word_indices < len(words))
    subframes = []
    for start, valid_words, data in zip(starts, is_valid, lnav.extract_data_words(candidates).tolist(), strict=True):
        if valid_words[:2].all() and (header := lnav.decode_header(data)):
            number, tow_s = header
            week = lnav.decode_week(data) if number == 1 and valid_words.all() else -1
            subframes.append((rows[start], tow_s, week, not bits[start], valid_words.all(), data))
    return np.array(subframes, FRAME_DTYPE)


def find_inav_pages(rows: NDArray[np.intp], soft_symbols: Floats) -> NDArray[np.void]:
    """Return a `FRAME_DTYPE` record for each page that passes the CRC after deinterleaving and Viterbi decoding.

    `rows` and `soft_symbols` are as `find_symbols` returns them, in either polarity.
    """
    from gnssrx.navigation.messages.convolutional_code import decode_viterbi  # logs need not import Numba

    if (start_count := len(soft_symbols) - 2 * _INAV_PART_SYMBOL_COUNT + 1) <= 0:
        return np.empty(0, FRAME_DTYPE)
    correlation = np.correlate(np.sign(soft_symbols), 1.0 - 2 * _INAV_SYNC_PATTERN)
    correlation = correlation[:start_count] + correlation[_INAV_PART_SYMBOL_COUNT:][:start_count]
    starts = np.flatnonzero(np.abs(correlation) >= 2 * (len(_INAV_SYNC_PATTERN) - _MAX_SYNC_ERROR_COUNT))
    polarity = np.sign(correlation[starts])
    symbols = sliding_window_view(soft_symbols, 2 * _INAV_PART_SYMBOL_COUNT)[starts] * polarity[:, None]
    interleaved = symbols.reshape(-1, _INAV_PART_SYMBOL_COUNT)[:, len(_INAV_SYNC_PATTERN) :]
    coded = interleaved.reshape(-1, _INTERLEAVER_ROWS, _INTERLEAVER_COLUMNS).transpose(0, 2, 1)
    bits = decode_viterbi(coded.reshape(-1, 2 * _INAV_PART_BIT_COUNT))
    pages = np.packbits(np.pad(bits, ((0, 0), (0, 8))), axis=1).reshape(-1, 32).view(">u4").astype(np.uint32)
    frames = []
    for index in np.flatnonzero(inav.check_pages(pages)):
        page = pages[index].tolist()
        tow_s, week = (-1 if value is None else value for value in inav.decode_time(page))
        frames.append((rows[starts[index]], tow_s, week, polarity[index] < 0, True, [*page, 0, 0]))
    return np.array(frames, FRAME_DTYPE)


def encode_inav_symbols(pages: NDArray[np.uint32]) -> NDArray[np.uint8]:
    """Return the 500 transmitted symbols of each row of `pages`, concatenated."""
    from gnssrx.navigation.messages.convolutional_code import encode_convolutional  # logs need not import Numba

    bits = np.unpackbits(pages.astype(">u4").view(np.uint8).reshape(-1, 16), axis=1, count=_INAV_PART_BIT_COUNT)
    coded = encode_convolutional(bits).reshape(-1, _INTERLEAVER_COLUMNS, _INTERLEAVER_ROWS)
    interleaved = coded.transpose(0, 2, 1).reshape(len(bits), -1)
    return np.hstack([np.tile(_INAV_SYNC_PATTERN, (len(bits), 1)), interleaved]).ravel()
