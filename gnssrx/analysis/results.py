"""Base classes of the results of `gap`, `study`, `audit` and `batch`."""

import importlib
from abc import abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd

from gnssrx.core.display import Displayable, Summary
from gnssrx.core.errors import GnssrxError
from gnssrx.ingest.artifact import Artifact, get_artifact_kind

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure


class TabularResult(Displayable):
    """A result with a main table, whose rows are identified by the columns in `KEY_COLUMNS`."""

    KEY_COLUMNS: ClassVar[tuple[str, ...]]

    @abstractmethod
    def to_dataframe(self) -> pd.DataFrame:
        """Return the main table."""

    def to_xarray(self) -> xr.Dataset:
        """Return the numeric columns of `to_dataframe`, with one dimension per key column."""
        table = self.to_dataframe()
        if table.empty:
            raise GnssrxError(f"This {type(self).__name__} has no rows. Its notes give the cause.")
        dataset: xr.Dataset = table.set_index(list(self.KEY_COLUMNS)).select_dtypes("number").to_xarray()
        return dataset


@dataclass(frozen=True, repr=False)
class ArtifactResult(TabularResult):
    """A result whose `artifact` has a summary, verdicts and notes."""

    artifact: Artifact

    @property
    def summary(self) -> dict[str, Any]:
        """The headline figures."""
        return dict(self.artifact["summary"])

    @property
    def verdicts(self) -> pd.DataFrame:
        """The `claim`, `status` and `evidence` of each verdict."""
        return pd.DataFrame(self.artifact["verdicts"]).T[["claim", "status", "evidence"]]

    @property
    def notes(self) -> list[str]:
        """Assumptions, exclusions, and what cannot be concluded."""
        return list(self.artifact["notes"])

    def plot(self, name: str | None = None) -> Figure:
        """Draw one of the figures that the command writes.

        Args:
            name: The figure's file name without its suffix; by default the first.
        """
        # The plotting backend is loaded by name, because `analysis` must not depend on `report`.
        backend = importlib.import_module(f"gnssrx.report.{get_artifact_kind(self.artifact)}_figures")
        figures: dict[str, Figure] = backend.figures(self.artifact)
        if (selected := name or next(iter(figures), None)) not in figures:
            raise GnssrxError(f"Invalid name={name!r}: the figures of this result are {', '.join(figures) or 'none'}.")
        return figures[selected]

    def summarise(self) -> Summary:
        rows = [(name, verdict["status"], verdict["claim"]) for name, verdict in self.artifact["verdicts"].items()]
        return Summary(type(self).__name__, {"notes": len(self.notes)}, ("verdict", "status", "claim"), rows)
