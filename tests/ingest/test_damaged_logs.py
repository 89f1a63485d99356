"""A damaged log gives its intact part, and no input raises anything but `GnssrxError`."""

import contextlib
import gzip
import io
import os

import hatanaka
import log_encoders as encoders
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from navigation_samples import NAVIGATION, build_ideal_tracks, build_true_ranges
from scipy.io import savemat

from gnssrx import GnssrxError
from gnssrx.ingest.logs.frames import Protocol, scan_frames
from gnssrx.ingest.logs.gnss_sdr import RECORD
from gnssrx.ingest.logs.gnss_sdr_writer import DumpWriter
from gnssrx.ingest.logs.rinex_nav import read_navigation, write_navigation
from gnssrx.pipeline.dispatch import is_log_source
from gnssrx.pipeline.observables import read_observables
from gnssrx.synth.scene import Satellite, Scene

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
EXAMPLE_COUNT = int(os.environ.get("GNSSRX_EXAMPLES", "16"))
EPOCH_COUNT = 12
INSERTIONS = st.binary(max_size=8) | st.text("0123456789 .-\n>,eG", max_size=4).map(str.encode)
EDITS = st.lists(
    st.tuples(st.integers(0, 9999), st.sampled_from([None, None, 0, 1, 70, 10**6]), INSERTIONS), min_size=1, max_size=5
)
RESYNCHRONISING_FORMATS = ["rinex2", "rinex3", "ubx", "nmea", "rtcm", "sbf", "android", "dat"]


def apply_edits(data, edits):
    """Each edit overwrites, inserts or deletes at a position given in ten-thousandths of the length."""
    for position, removed_count, inserted in edits:
        offset = position * 7919 % 10_000 * len(data) // 10_000
        data = data[:offset] + inserted + data[offset + (len(inserted) if removed_count is None else removed_count) :]
    return data


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    directory = tmp_path_factory.mktemp("samples")
    write_navigation(directory / "nav", NAVIGATION)
    with DumpWriter(directory / "dumps") as writer:
        writer.write(build_ideal_tracks(Scene([Satellite(5, doppler_hz=900.0)], duration_s=0.01 * EPOCH_COUNT)))
    records, version_5 = np.fromfile(directory / "dumps/tracking_ch5.dat", RECORD), io.BytesIO()
    savemat(version_5, {name: records[name] for name in RECORD.names})
    rinex3 = encoders.encode_rinex3(EPOCH_COUNT).encode()
    contents = {
        "rinex2": encoders.encode_rinex2(EPOCH_COUNT).encode(),
        "rinex3": rinex3,
        "hatanaka": hatanaka.rnx2crx(rinex3),
        "gzip": gzip.compress(rinex3, 0, mtime=0),
        "ubx": encoders.encode_ubx_log(EPOCH_COUNT),
        "nmea": encoders.encode_nmea_log(EPOCH_COUNT),
        "rtcm": encoders.encode_rtcm_log(EPOCH_COUNT),
        "sbf": encoders.encode_sbf_log(EPOCH_COUNT),
        "android": encoders.encode_android_log(build_true_ranges(EPOCH_COUNT)).encode(),
        "dat": records.tobytes(),
        "mat5": version_5.getvalue(),
        "mat7": (directory / "dumps/tracking_ch5.mat").read_bytes(),
    }
    for name, data in contents.items():
        (directory / name).write_bytes(data)
    return directory


def read_cn0_rows(directory, data):
    """Return (time, satellite, signal, value) tuples, with GPS time if the log has it."""
    table = encoders.read_content(directory, data, step_s=0.01)
    time_column = "time_s" if table.gps_time.isna().all() else "gps_time"
    rows = table[table.observable == "cn0_dbhz"][[time_column, "satellite", "signal", "value"]]
    return set(rows.itertuples(index=False, name=None))


def assert_valid_or_rejected(directory, data):
    (directory / "damaged").write_bytes(data)
    if is_log_source(directory / "damaged", {}):
        with contextlib.suppress(GnssrxError):
            table = read_observables(directory / "damaged", raw=True)
            assert np.isfinite(table.value).all() and np.isfinite(table.time_s).all()
            assert table.time_s.is_monotonic_increasing
            assert not table.duplicated(["time_s", "satellite", "signal", "observable"]).any()


@pytest.mark.parametrize("name", RESYNCHRONISING_FORMATS)
@settings(max_examples=EXAMPLE_COUNT // 2)
@given(st.floats(0.3, 0.8), st.integers(1, 30), st.integers(0, 30))
def test_local_damage_loses_at_most_three_epochs(samples, name, fraction, removed_count, inserted_count):
    data = (samples / name).read_bytes()
    offset, expected = int(fraction * len(data)), read_cn0_rows(samples, data)
    actual = read_cn0_rows(samples, data[:offset] + b"\xff" * inserted_count + data[offset + removed_count :])
    assert len({row[0] for row in expected - actual}) <= 3


@pytest.mark.parametrize("name", [*RESYNCHRONISING_FORMATS, "gzip", "hatanaka"])
@pytest.mark.parametrize("missing_fraction", [0.01, 0.12])
def test_truncated_log_gives_its_start_and_no_wrong_value(samples, name, missing_fraction):
    data = (samples / name).read_bytes()
    expected, actual = (
        read_cn0_rows(samples, data),
        read_cn0_rows(samples, data[: int(len(data) * (1 - missing_fraction))]),
    )
    assert actual <= expected and len(actual) >= (0.9 - 3 * missing_fraction) * len(expected)


@pytest.mark.parametrize("name", [*RESYNCHRONISING_FORMATS, "hatanaka", "gzip", "mat5", "mat7"])
@settings(max_examples=EXAMPLE_COUNT)
@given(EDITS)
def test_arbitrary_edits_give_a_valid_table_or_an_error(samples, name, edits):
    assert_valid_or_rejected(samples, apply_edits((samples / name).read_bytes(), edits))


@pytest.mark.parametrize("protocol", Protocol)
@settings(max_examples=EXAMPLE_COUNT)
@given(st.lists(EDITS, min_size=1, max_size=12))
def test_edited_payloads_with_valid_checksums_give_a_valid_table(samples, protocol, edits):
    data, edited = (samples / protocol.name.lower()).read_bytes(), b""
    frames = scan_frames(data).frames[protocol]
    for message_type, start, length, edit in zip(frames.message_type, frames.start, frames.length, edits, strict=False):
        payload = apply_edits(data[start + 14 * (protocol == Protocol.SBF) : start + length], edit[:2])
        match protocol:
            case Protocol.UBX:
                edited += encoders.encode_ubx_frame(message_type, payload)
            case Protocol.SBF:
                edited += encoders.encode_sbf_block(message_type, 99, payload)
            case Protocol.RTCM:
                edited += encoders.encode_rtcm_frame(*((byte, 8) for byte in payload + b"\0"))
            case Protocol.NMEA:
                edited += encoders.encode_nmea(payload.decode("latin-1") + ",")
    assert_valid_or_rejected(samples, edited + data)


@settings(max_examples=EXAMPLE_COUNT)
@given(EDITS)
def test_edited_navigation_file_gives_plausible_ephemerides(samples, edits):
    (samples / "damaged").write_bytes(apply_edits((samples / "nav").read_bytes()[:2500], edits))
    with contextlib.suppress(GnssrxError):
        assert all(ephemeris.is_plausible for ephemeris in read_navigation(samples / "damaged").ephemerides)
