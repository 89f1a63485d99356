"""Synthetic receiver logs for the detector's tests, as arrays that a test edits before it builds the `Log`."""

import itertools
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import reduce
from operator import xor

import numpy as np

from gnssrx.analysis.detect.session import DetectionSession
from gnssrx.analysis.detect.sources import slice_epochs
from gnssrx.ingest.logs.record import Log, encode_satellite, encode_signal

L1_WAVELENGTH_M = 299_792_458 / 1575.42e6
START_GPS_S = 1_388_145_618  # 2024-01-01 12:00:00 UTC


@dataclass
class Sky:
    """`channels` maps an observable and a signal to [satellite, epoch], and `receiver` an observable to [epoch]."""

    names: list[str]
    time_s: np.ndarray
    gps_s: np.ndarray
    channels: dict = field(default_factory=dict)
    receiver: dict = field(default_factory=dict)

    @property
    def cn0_dbhz(self):
        return self.channels["cn0_dbhz", "1C"]

    def select(self, system):
        return np.array([name[0] == system for name in self.names])

    def build_log(self):
        log = Log("sky", self.time_s, np.round(self.gps_s * 1e9).astype(np.int64))
        epoch, satellite = np.arange(len(self.time_s)), np.array([encode_satellite(name) for name in self.names])
        for (observable, signal), values in self.channels.items():
            log.add(observable, epoch[:, None], satellite, encode_signal(signal), values.T)
        for observable, values in self.receiver.items():
            log.add(observable, epoch, 0, 0, values)
        return log


def make_sky(epoch_count=120, seed=0, systems="GE", with_ranges=False):
    """Return an open sky at 1 Hz with eight satellites per system, from 36 to 48 dB-Hz."""
    rng, time_s = np.random.default_rng(seed), np.arange(float(epoch_count))
    names = [f"{system}{number:02}" for system in systems for number in range(1, 9)]
    shape, level = (len(names), epoch_count), np.tile(np.linspace(0, 1, 8), len(systems))[:, None]
    sky = Sky(names, time_s, START_GPS_S + time_s)
    sky.channels["cn0_dbhz", "1C"] = 36 + 12 * level + rng.normal(0, 0.4, shape)
    sky.channels["elevation_deg", ""] = 8 + 75 * level + np.zeros(shape)
    if with_ranges:
        range_m = 2.2e7 + rng.uniform(-600, 600, level.shape) * time_s + rng.uniform(0, 0.05, level.shape) * time_s**2
        sky.channels["pseudorange_m", "1C"] = range_m + rng.normal(0, 0.5, shape)
        sky.channels["pseudorange_m", "5Q"] = range_m + 4 + rng.normal(0, 0.3, shape)
        sky.channels["carrier_phase_cycles", "1C"] = range_m / L1_WAVELENGTH_M + rng.normal(0, 0.003, shape)
    return sky


def detect_in_chunks(log, cuts=(), **options):
    session = DetectionSession(log.source, **options)
    for first, stop in itertools.pairwise(sorted({0, *cuts, len(log.time_s)})):
        session.process(slice_epochs(log, first, stop))
    return session.finish()


def encode_nmea(seconds, is_spoofed=False):
    """Return RMC and GSV sentences from 2024-01-01 12:00 UTC. A spoofer moves the fix and makes every C/N0 51 dB-Hz."""
    bodies = []
    for second in seconds:
        moment = datetime(2024, 1, 1, 12) + timedelta(seconds=second)
        bodies.append(f"GPRMC,{moment:%H%M%S}.00,A,{47 + is_spoofed}00.0,N,00800.0,E,0.0,,{moment:%d%m%y},,,A")
        blocks = [f"{k + 1:02},{10 + 9 * k},{45 * k:03},{51 if is_spoofed else 33 + 2 * k}" for k in range(8)]
        bodies += [f"GPGSV,2,{part + 1},08,{','.join(blocks[4 * part : 4 * part + 4])}" for part in range(2)]
    return "".join(f"${body}*{reduce(xor, body.encode()):02X}\r\n" for body in bodies).encode()
