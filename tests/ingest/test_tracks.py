import gzip
import io
import json
import shutil
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from stored.sample_tracks import PERIODS_S, SETTINGS, assert_tracks_equal, build_tracks

from gnssrx import GnssrxError, load_tracks, read_tracks, track
from gnssrx.core.recording import SampleMetadata
from gnssrx.core.tracks import Event, concatenate_tracks, slice_tracks
from gnssrx.ingest.tracks import TracksWriter
from gnssrx.ingest.tracks.follower import TracksFollower
from gnssrx.pipeline.stream import iterate_blocks

TRACKS = build_tracks(3.0)


def extract_stored_file(version, directory):
    """The stored files stand for users' files, so they are never written again."""
    stored_path = Path(__file__).parents[1] / f"stored/tracks-v{version}.h5.gz"
    (directory / "x.h5").write_bytes(gzip.decompress(stored_path.read_bytes()))
    return directory / "x.h5"


@pytest.fixture(scope="module")
def tracks_path(tmp_path_factory):
    return track(TRACKS, tmp_path_factory.mktemp("tracks") / "x.h5").output


def test_format_version_1_opens_whole(tmp_path):
    """It holds 0.2 s of one simulated satellite: 50 dB-Hz, 1234 Hz, 100 chips late."""
    tracks = read_tracks(extract_stored_file(1, tmp_path))
    assert tracks.complete and tracks.description == SampleMetadata("ci8", 2e6, 0, False)
    assert list(tracks.tap_offsets_chips) == [-0.5, 0, 0.5] and [event.kind for event in tracks.events] == ["lock"]
    assert len(tracks.front_end.power) == 20 and tracks.front_end.spectrum.shape == (2, 256)
    assert tracks.settings["systems"] == "G" and tracks.settings["pll_bandwidth_hz"] == 18
    rows = tracks.satellites["G14"]
    assert rows["taps"].shape == (199, 3) and rows["locked"][-1]
    assert rows["time_s"][0] == pytest.approx(100 / 1.023e6, abs=1e-7)
    assert rows["doppler_hz"][-1] == pytest.approx(1234, abs=2) and rows["cn0_dbhz"][-1] == pytest.approx(50, abs=1.5)
    assert rows["carrier_phase_cycles"][-1] - rows["carrier_phase_cycles"][0] == pytest.approx(1234 * 0.198, abs=0.5)


def test_released_file_equals_its_datasets(shared_data):
    path = shared_data / "released/format_1.tracks.h5"
    with h5py.File(path) as file:
        expected = {name: {column: file[name][column][:] for column in file[name]} for name in ("G02", "G03")}
    np.testing.assert_equal(concatenate_tracks(list(iterate_blocks(path, block_s=0.3))).satellites, expected)


def test_format_version_2_opens_whole(tmp_path):
    tracks = read_tracks(extract_stored_file(2, tmp_path))
    assert_tracks_equal(tracks, build_tracks())
    assert tracks.complete and tracks.settings == SETTINGS


@given(block_s=st.floats(0.05, 5), start_s=st.floats(0, 2.9), duration_s=st.floats(0.01, 4))
def test_blocks_of_file_join_to_selected_span(tracks_path, block_s, start_s, duration_s):
    blocks = list(iterate_blocks(tracks_path, block_s=block_s, start_s=start_s, duration_s=duration_s))
    assert_tracks_equal(concatenate_tracks(blocks), slice_tracks(TRACKS, start_s, start_s + duration_s))


def test_long_pause_has_no_blocks():
    events = [Event(1.25, "pause"), Event(9000.0, "unpause")]
    blocks = list(iterate_blocks(replace(build_tracks(1.25), end_s=9001.0, events=events), block_s=1))
    assert [(block.start_s, block.end_s) for block in blocks] == [(0, 1), (1, 1.25), (9000, 9001)]
    assert concatenate_tracks(blocks).events == events


@pytest.mark.parametrize("in_memory", [False, True])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, set(PERIODS_S)),
        ({"systems": "E"}, {"E14"}),
        ({"prns": [14]}, {"G14", "G14_2"}),
        ({"prns": [14], "systems": "all", "peaks": 1}, {"G14", "E14"}),
        ({"prns": ["e14", 123]}, {"E14", "S23"}),
    ],
)
def test_options_select_channels_and_their_records(tracks_path, in_memory, options, expected):
    tracks = load_tracks(TRACKS if in_memory else tracks_path, **options)
    assert set(tracks.satellites) == {event.satellite for event in tracks.events} == expected
    assert set(tracks.second_peaks["satellite"].astype(str)) == expected & {"G14", "E14"}


@pytest.mark.parametrize(
    ("options", "message"), [({"systems": "G,E"}, "no Galileo"), ({"systems": "X"}, "X"), ({"start_s": 9}, "start_s=9")]
)
def test_selection_of_absent_data_is_rejected(options, message):
    with pytest.raises(GnssrxError, match=message):
        load_tracks(build_tracks(names=["G14"]), **options)


def test_read_tracks_loads_only_requested_part(tracks_path):
    part = read_tracks(tracks_path, satellites=["G14_2", "E14"], columns="data_prompt", start_s=1.2, end_s=1.5)
    assert {name: list(rows) for name, rows in part.satellites.items()} == {
        "E14": ["time_s", "data_prompt"],
        "G14_2": ["time_s"],
    }
    np.testing.assert_equal(part.satellites["E14"]["data_prompt"], TRACKS.satellites["E14"]["data_prompt"][300:375])
    assert len(part.front_end.spectrum) == len(part.interference) == 3


def test_newer_or_truncated_file_is_rejected_by_name(tracks_path, tmp_path):
    with h5py.File(shutil.copy(tracks_path, tmp_path / "new.h5"), "r+") as file:
        file.attrs["format_version"] = 99
    (tmp_path / "cut.h5").write_bytes(tracks_path.read_bytes()[:900])
    for name, message in (("new.h5", "newer"), ("cut.h5", "cannot be read")):
        with pytest.raises(GnssrxError, match=f"{name}.*{message}"):
            read_tracks(tmp_path / name)


def test_file_is_rewritten_when_galileo_fallback_starts_late(tmp_path):
    tracks = replace(build_tracks(3.0, ["E14"], (-0.5, -0.15, 0, 0.15, 0.5)), settings={"systems": "E"})
    silence = replace(
        slice_tracks(tracks, 0, 1), satellites={}, tap_offsets_chips=np.zeros(3), settings={"systems": "G"}
    )
    signal = slice_tracks(tracks, 1, 3)
    writer = TracksWriter(tmp_path / "x.h5", silence)
    writer.write_block(silence)
    writer.write_block(signal)
    writer.close(complete=True)
    assert_tracks_equal(stored := read_tracks(tmp_path / "x.h5"), concatenate_tracks([silence, signal]))
    assert stored.settings["systems"] == "E" and [path.name for path in tmp_path.iterdir()] == ["x.h5"]


def test_follower_returns_each_row_once_including_late_rows(tmp_path):
    """G14 locks in the second block, which then holds its rows from the start."""
    first, second = slice_tracks(TRACKS, 0, 1), slice_tracks(TRACKS, 1, 3)
    del first.satellites["G14"]
    second.satellites["G14"] = TRACKS.satellites["G14"]
    follower, blocks = TracksFollower(tmp_path / "x.h5"), []
    assert follower.read_new_block() is None
    with (tmp_path / "x.h5").open("wb") as followed_file:
        assert follower.read_new_block() is None
        writer = TracksWriter(tmp_path / "source.h5", first)
        for block in (first, second):
            writer.write_block(block)
            writer.flush()
            followed_file.seek(0)
            followed_file.write((tmp_path / "source.h5").read_bytes())  # One process cannot be reader and writer.
            followed_file.flush()
            blocks.append(follower.read_new_block())
            assert follower.read_new_block() is None
    writer.close(complete=True)
    assert_tracks_equal(concatenate_tracks(blocks), TRACKS)


def test_json_lines_hold_every_channel_exactly(cli, tracks_path):
    lines = [json.loads(line) for line in cli("track", tracks_path, "-o", "-").stdout.splitlines()]
    assert np.all(np.diff([line["time_s"] for line in lines]) >= 0)
    for name, rows in TRACKS.satellites.items():
        channel_lines = [line for line in lines if line["satellite"] == name]
        assert list(channel_lines[0]) == ["satellite", *rows]
        for column, expected in rows.items():
            values = np.array([line[column] for line in channel_lines], expected.real.dtype)
            np.testing.assert_equal(values.view(expected.dtype).reshape(expected.shape), expected)


def test_csv_has_data_prompt_columns_only_with_pilot_signal(cli, tracks_path, tmp_path):
    text = cli("track", tracks_path, "-o", "-", "--rows=csv").stdout
    channels = dict(list(pd.read_csv(io.StringIO(text), converters={"time_s": float}).groupby("satellite")))
    for name, rows in TRACKS.satellites.items():
        np.testing.assert_equal(channels[name]["time_s"].to_numpy(), rows["time_s"])
        np.testing.assert_equal(channels[name]["tap_0.5_q"].to_numpy("f4"), rows["taps"][:, 2].imag)
    np.testing.assert_equal(
        channels["E14"]["data_prompt_q"].to_numpy("f4"), TRACKS.satellites["E14"]["data_prompt"].imag
    )
    assert channels["G14"]["data_prompt_i"].isna().all()
    assert cli("track", extract_stored_file(1, tmp_path), "-o", "-", "--rows=csv").stdout.split()[0].endswith(",locked")


def test_tracks_convert_to_pandas_and_xarray():
    frame, dataset, rows = TRACKS.to_dataframe(), TRACKS.to_xarray(), TRACKS.satellites["E14"]
    assert frame["satellite"].value_counts().to_dict() == {name: round(3 / s) for name, s in PERIODS_S.items()}
    np.testing.assert_equal(frame.query("satellite == 'E14'")["tap_0.5"].to_numpy(), rows["taps"][:, 2])
    np.testing.assert_equal(dataset["taps"].sel(satellite="E14", tap_offset_chips=0.5).to_numpy(), rows["taps"][:, 2])
    assert frame.query("satellite == 'G14'")["data_prompt"].isna().all()
    empty = replace(TRACKS, satellites={})
    assert len(empty.to_dataframe()) == empty.to_xarray().sizes["row"] == 0


def test_representations_are_short_and_escaped():
    tracks = replace(TRACKS, source="<b>.bin")
    assert "G14_2" in repr(tracks) and len(repr(tracks)) < 600
    assert "&lt;b&gt;.bin" in tracks._repr_html_()
