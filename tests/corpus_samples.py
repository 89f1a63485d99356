"""Small files in the layouts of the public data sets. Their values are invented."""

import json
from datetime import datetime, timedelta

import numpy as np
import scipy.io

DAY = datetime(2024, 9, 10, 12)


def write_jammertest_scenario(directory, attack_type="Jamming", drop_db=6.0, seconds=240, window=(120, 200), seed=0):
    """The attack lowers GPS L1 C/N0 and the L1 gain. `DAY` is UTC, the attack log is two hours ahead of it."""
    rng = np.random.default_rng(seed)
    directory.mkdir(parents=True)
    events = zip(window, ("Test started", "Test ended"), strict=False)
    log = [{"timestamp_utc": f"{DAY + timedelta(hours=2, seconds=s):%FT%TZ}", "event": event} for s, event in events]
    (directory / "scenario.json").write_text(json.dumps({"attack_type": attack_type, "attack_log": log}))
    monitor = ["real_time,agcCnt_01,jamInd_01,agcCnt_02,jamInd_02,payload"]
    rinex = ["time,satellite,pseudorange_L1,snr_L1,pseudorange_L2,snr_L2"]
    for second in range(seconds):
        drop = drop_db * (window[0] <= second < (*window, seconds)[1])
        agc, other = rng.normal([5000 - 100 * drop, 4000], 100).round()
        monitor.append(f"{DAY + timedelta(seconds=second + 18)},{agc},{rng.integers(5, 15)},{other},9,b'x,y,z'")
        for satellite in ("G05", "G17", "E11", "E24"):
            l1, l2 = rng.normal([45 - drop * satellite.startswith("G"), 40], 1).round(1)
            rinex.append(f"{DAY + timedelta(seconds=second + 18)},{satellite},2.1e7,{l1},2.1e7,{l2}")
    (directory / "mon_rf.csv").write_text("\n".join(monitor))
    (directory / "rinex.csv").write_text("\n".join(rinex))
    return directory


def write_yunnan_hour(directory, hour, drop_db, step_s=20):
    """`drop_db(timestamp)` gives the C/N0 loss of GPS L1 and Galileo E1."""
    rng = np.random.default_rng(hour)
    timestamps = [datetime(2023, 12, 21, hour) + timedelta(seconds=s) for s in range(0, 3600, step_s)]
    record = {"recordTime": [str(timestamp) for timestamp in timestamps]}
    for system_index, letter in enumerate("GE"):
        cn0 = np.zeros((len(timestamps), 32))
        cn0[:, [4, 16]] = rng.normal(45, 1, (len(timestamps), 2)) - [
            [drop_db(timestamp)[system_index]] for timestamp in timestamps
        ]
        record |= {f"cn0_{letter}1": cn0.round().tolist(), f"cn0_{letter}2": np.zeros_like(cn0).tolist()}
    directory.mkdir(exist_ok=True, parents=True)
    (directory / f"observation{hour}.json").write_text(json.dumps(record))


def write_satgrid_dump(directory, prn, cn0_dbhz, seconds=3, seed=0):
    """Write one channel's dump as a version 5 MAT-file, with one row per millisecond."""
    rng, rows = np.random.default_rng([seed, prn]), 1000 * seconds
    early, prompt, late, quadrature = rng.normal([[50], [100], [50], [0]], 100 * 10 ** (1.5 - cn0_dbhz / 20), (4, rows))
    columns = {
        "abs_E": abs(early),
        "abs_P": abs(prompt),
        "abs_L": abs(late),
        "Prompt_I": prompt,
        "Prompt_Q": quadrature,
    }
    columns |= {"PRN_start_sample_count": 4000 * np.arange(1, rows + 1), "PRN": np.full(rows, prn)}
    columns |= {"CN0_SNV_dB_Hz": rng.normal(cn0_dbhz, 3, rows), "carrier_lock_test": rng.normal(0.9, 0.02, rows)}
    directory.mkdir(exist_ok=True, parents=True)
    scipy.io.savemat(directory / f"tracking_ch{prn}.mat", columns)
