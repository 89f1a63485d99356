"""The result of `batch`."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from gnssrx.analysis.batch.windows import Windows
from gnssrx.analysis.study.assess import Study
from gnssrx.core.display import Summary


@dataclass(frozen=True, repr=False)
class Batch(Study):
    """The result of `batch`.

    Attributes:
        artifact: The content of batch.json.
        scores: The score table, for `forecast_gap` and `audit`.
        windows: The labelled windows of every satellite.
        output_directory: Where the results were written, if anywhere.
    """

    KEY_COLUMNS = ("replicate", "detector", "class", "condition")

    scores: pd.DataFrame
    windows: Windows
    output_directory: Path | None = None

    @property
    def aucs(self) -> pd.DataFrame:
        """The AUC of each detector on each class in each condition."""
        return pd.DataFrame(self.artifact["aucs"])

    @property
    def before_onset(self) -> pd.DataFrame:
        """Each attacked file before its onset against a clean file. A `flagged` detector responds to the file."""
        return pd.DataFrame(self.artifact["controls"]["before_onset"])

    @property
    def left_out(self) -> pd.DataFrame:
        """The AUC of each of the user's detectors on each recording, after training on the others."""
        return pd.DataFrame(self.artifact["leave_one_recording_out"])

    @property
    def failures(self) -> list[dict[str, str]]:
        """The recordings that could not be used: `entry`, `recording` and `error`."""
        return list(self.artifact["failures"])

    def to_dataframe(self) -> pd.DataFrame:
        """Return `aucs`."""
        return self.aucs

    def summarise(self) -> Summary:
        facts = {name: len(self.artifact[name]) for name in ("recordings", "failures", "notes")}
        aucs = self.aucs.pivot_table("auc", ["detector", "class"], "condition", sort=False).iloc[:, :6].reset_index()
        title = f"Batch: AUC by condition; the reference is {self.artifact['reference']}"
        return Summary(title, facts, list(aucs), aucs.to_numpy().tolist())
