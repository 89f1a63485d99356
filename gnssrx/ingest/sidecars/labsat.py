"""LabSat 3 Wideband recordings: `NAME.ls3w`, described by `NAME.ini`."""

from pathlib import Path

import numpy as np

from gnssrx.ingest.samples.encodings import compute_levels
from gnssrx.ingest.samples.multiplex import make_bit_field_format
from gnssrx.ingest.samples.sidecar_record import (
    Sidecar,
    compute_l1_if_hz,
    parse_integer,
    parse_number,
    read_key_values,
    resolve_data_path,
    select_l1_channel,
    translate_parse_errors,
)

_WORD_BITS = 64


def read_labsat(path: Path, given: Path | None = None, channel: int | None = None) -> Sidecar:
    """Read the .ini file `path`. The default channel is the one tuned nearest to L1."""
    with translate_parse_errors(path, "LabSat 3 Wideband metadata"):
        fields = read_key_values(path)
        rate_hz = parse_number(fields.get("SMP"), "SMP", positive=True)
        bit_count = parse_integer(fields.get("QUA"), "QUA", 1, 3)
        channel_count = parse_integer(fields.get("CHN"), "CHN", 1, 3)
        centres_hz = [parse_number(fields.get(key, 0), key) for key in ("CFA", "CFB", "CFC")[:channel_count]]
        index = select_l1_channel(centres_hz, channel)
        # Samples fill a little-endian word downwards, below any unused bits. Each holds I and Q of every channel.
        sample_count = _WORD_BITS // (2 * bit_count * channel_count)
        addresses = np.arange(sample_count * channel_count * 2 * bit_count)[::-1]
        layout = make_bit_field_format(
            f"LabSat {bit_count}-bit channel {'ABC'[index]}",
            is_complex=True,
            frame_bytes=_WORD_BITS // 8,
            addresses=addresses.reshape(sample_count, channel_count, -1)[:, index].reshape(-1, bit_count),
            levels=compute_levels("tca", bit_count),
        )
        named = next(filter(Path.is_file, map(path.with_suffix, (".LS3W", ".ls3w"))), path.with_suffix(".ls3w"))
        data_path = given or resolve_data_path(path, named, None)
        centre_hz = centres_hz[index] or None
        return Sidecar(
            path,
            f"LabSat metadata {path.name}",
            data_path,
            ((0, data_path.stat().st_size),),
            layout,
            rate_hz,
            compute_l1_if_hz(centre_hz, layout),
            centre_hz=centre_hz,
        )
