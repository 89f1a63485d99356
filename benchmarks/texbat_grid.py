"""Print the table of docs/datasets.md: python benchmarks/texbat_grid.py DIRECTORY_OF_THE_SCENARIOS."""

import sys
from pathlib import Path

import gnssrx

MANIFEST = Path(__file__).resolve().parents[1] / "data" / "manifests" / "texbat-grid.toml"

if __name__ == "__main__":
    result = gnssrx.batch(MANIFEST, root=sys.argv[1], workers=1)
    forecast = gnssrx.forecast_gap(result.scores)
    print(
        "| Detector | AUC, ds2 | ds3 | ds7 | Realised gap | Forecast [90 %] | Baseline |", "| --- " * 7 + "|", sep="\n"
    )
    for row in forecast.rows.itertuples():
        values = (row.auc, row.auc_by_condition["matched"], row.auc_by_condition["carrier aligned"], row.realised_gap)
        forecast_text = "{:z.2f} [{:z.2f}, {:z.2f}]".format(row.predicted_gap, *row.interval)
        cells = (f"`{row.detector}`", *(f"{value:z.2f}" for value in values), forecast_text, f"{row.baseline_gap:z.2f}")
        print(f"| {' | '.join(cells)} |")
    print(
        "\nConstant in ds2:",
        result.aucs[~result.aucs["detector"].isin(forecast.rows["detector"])]
        .groupby("detector")["auc"]
        .max()
        .to_dict(),
    )
    print(
        "Accuracy:", {key: forecast.own_fit[key] for key in ("gaps", "forecast_r2", "baseline_r2", "forecast_coverage")}
    )
    print("Gap by family:", result.summary["gap_by_family"])
    print("Flagged before the onset:", result.before_onset["flagged"].sum(), "of", len(result.before_onset))
