"""Recognise file formats by their magic number."""

import re
from typing import NamedTuple

HEAD_BYTES = 4096


class Signature(NamedTuple):
    """`remedy` is None for a container that is read."""

    pattern: bytes
    name: str
    remedy: str | None = None


WAV = Signature(rb"(?:RIFF|RF64|BW64)....WAVE", "a WAV file")
NPY = Signature(rb"\x93NUMPY", "a NumPy .npy file")
MAT = Signature(rb"MATLAB \d\.\d MAT-file", "a MATLAB MAT-file")
GNU_RADIO = Signature(
    rb"[\x07\x09]\x07\x02\x00.(?:strt|bytes|cplx|type|size|rx_time|rx_rate|version)", "a GNU Radio metadata file"
)

_EXTRACT = "Extract the recording first."
_EXPORT = "Convert it to raw I/Q samples, SigMF or WAV."
_DECOMPRESS = "Decompress it, or pipe it in: {} FILE | gnssrx track -"
_SIGNATURES = (
    WAV,
    NPY,
    MAT,
    GNU_RADIO,
    Signature(rb"\x89HDF\r\n\x1a\n", "an HDF5 file, such as a tracks file", "Pass the recording itself."),
    Signature(rb"\x1f\x8b\x08", "compressed with gzip", _DECOMPRESS.format("zcat")),
    Signature(rb"BZh[1-9]1AY&SY", "compressed with bzip2", _DECOMPRESS.format("bzcat")),
    Signature(rb"\xfd7zXZ\x00", "compressed with xz", _DECOMPRESS.format("xzcat")),
    Signature(rb"\x28\xb5\x2f\xfd", "compressed with zstd", _DECOMPRESS.format("zstdcat")),
    Signature(rb"\x04\x22\x4d\x18", "compressed with LZ4", _DECOMPRESS.format("lz4cat")),
    Signature(rb"PK\x03\x04", "a zip archive, such as a NumPy .npz file", _EXTRACT),
    Signature(rb"7z\xbc\xaf\x27\x1c", "a 7-Zip archive", _EXTRACT),
    Signature(rb"Rar!\x1a\x07", "a RAR archive", _EXTRACT),
    Signature(rb".{257}ustar[\x00 ]", "a tar archive", _EXTRACT),
    Signature(rb"\x00{8}LS[23]", "a LabSat 2 or LabSat 3 recording", _EXPORT),
    Signature(rb"BLUE(?:IEEE|EEEI)", "a MIDAS BLUE file", "Convert it with sigmf_convert."),
    Signature(rb"TDSm", "a National Instruments TDMS file", _EXPORT),
    Signature(rb"\{TYPE: ?SMU-", "a Rohde & Schwarz waveform file", _EXPORT),
    Signature(rb"\xd4\xc3\xb2\xa1|\xa1\xb2\xc3\xd4|\x4d\x3c\xb2\xa1|\n\r\r\n", "a pcap packet capture", _EXPORT),
    Signature(rb"fLaC", "a FLAC file", _EXPORT),
    Signature(rb"OggS\x00", "an Ogg file", _EXPORT),
    Signature(rb"riff\x2e\x91\xcf\x11", "a Wave64 file", _EXPORT),
    Signature(rb"RIFX....WAVE", "a big-endian WAV file", _EXPORT),
    Signature(rb"FORM....AIF[FC]", "an AIFF file", _EXPORT),
    Signature(rb"PAR1\x15", "a Parquet table", _EXPORT),
    Signature(rb"\x80[\x04\x05]\x95", "a Python pickle", "Save the array with numpy.save."),
    Signature(rb"%PDF-", "a PDF document", "Pass a recording."),
    Signature(rb"\x89PNG\r\n", "a PNG image", "Pass a recording."),
    Signature(
        rb"(?:\xef\xbb\xbf)?(?:[ -~\t\r]*+\n){4}[ -~\t\r\n]*+\Z", "text", "If it is a receiver log, run gnssrx ingest."
    ),
)


def match_signature(head: bytes) -> Signature | None:
    """Return the format of the file whose first `HEAD_BYTES` are `head`, or None for raw samples."""
    return next((signature for signature in _SIGNATURES if re.match(signature.pattern, head, re.DOTALL)), None)
