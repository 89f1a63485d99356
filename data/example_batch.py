"""A whole batch from Python: simulate seven recordings, then score the panel and a detector of our own on them.

Run it as `python data/example_batch.py DIRECTORY`. A second run resumes from the first.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gnssrx
from gnssrx.analysis.batch.windows import Windows
from gnssrx.synth.attacks import attack, attacked
from gnssrx.synth.scene import Scene, random_sky

ATTACKS = {
    "jamming": attack("noise", power_db=-8, start_s=6),
    "multipath": attack("multipath", power_db=-8, start_s=6, rise_s=0.2, carrier_offset_hz=0.5),
}


def simulate_recordings(directory: Path) -> None:
    """All have the same satellites, and independent noise."""
    cases = {"clean": ()} | {f"{name}_{level}": (name, level) for name in ATTACKS for level in (1, 0.2, 0.04)}
    for seed, (name, case) in enumerate(cases.items()):
        scene = Scene(random_sky(5, seed=1), rate_hz=2.5e6, duration_s=10, format="ci8", seed=seed)
        if not (path := directory / f"{name}.sigmf-data").exists():
            gnssrx.simulate(attacked(scene, ATTACKS[case[0]], severity=case[1]) if case else scene, path)


def features(windows: Windows) -> pd.DataFrame:
    """Return, for one recording, the width of the correlation peak and each satellite's change of C/N0."""
    early, prompt, late = np.sqrt(windows.tap_power).T
    cn0_dbhz = windows.table["cn0_dbhz"]
    baseline_dbhz = cn0_dbhz.where(windows.table["time_s"] < 3).groupby(windows.table["satellite"]).transform("median")
    return pd.DataFrame({"width": abs((early + late) / prompt - 1), "cn0_change_db": abs(cn0_dbhz - baseline_dbhz)})


detectors = {"shape and C/N0": make_pipeline(StandardScaler(), LogisticRegression())}

if __name__ == "__main__":
    directory = Path(sys.argv[1])
    directory.mkdir(exist_ok=True)
    simulate_recordings(directory)
    manifest = Path(__file__).parent / "manifests" / "example.toml"
    result = gnssrx.batch(manifest, directory / "results", root=directory, features=features, detectors=detectors)
    print(result.left_out[["detector", "recording", "auc"]], result.verdicts["status"], sep="\n\n")
