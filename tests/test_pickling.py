"""Scenes and results can be sent to worker processes."""

import copy
import pickle

import numpy as np
from truth import generate_scene_bytes

import gnssrx


def test_used_scene_survives_pickling_and_copying():
    scene = gnssrx.Scene(gnssrx.random_sky(2, systems="G,E"), 4.1e6, 0.01)
    expected = generate_scene_bytes(scene)
    for restored in (pickle.loads(pickle.dumps(scene)), copy.deepcopy(scene)):
        assert restored.satellites[0].signal is scene.satellites[0].signal
        assert generate_scene_bytes(restored) == expected


def test_results_survive_pickling():
    scene = gnssrx.Scene(gnssrx.random_sky(6), 2.5e6, 1)
    samples = generate_scene_bytes(scene)
    tracks = gnssrx.load_tracks(samples, **scene.options)
    for result in (tracks, gnssrx.acquire(samples, **scene.options), gnssrx.detect(tracks), gnssrx.overview(tracks)):
        assert repr(pickle.loads(pickle.dumps(result))) == repr(result)
    name = scene.satellites[0].name
    assert np.array_equal(pickle.loads(pickle.dumps(tracks)).satellites[name]["taps"], tracks.satellites[name]["taps"])
