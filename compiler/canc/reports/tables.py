"""The page of `canc eval` for a model trained on tables."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from canc.evaluate.tables import ERRORS, TableEvaluation
from canc.reports import charts
from canc.reports.artifact import cost_section, provenance_section, subject, training_section
from canc.reports.charts import axis, chart, named_axis
from canc.reports.page import Block, Caveats, Section, Table, Text, Tile, Tiles, write_page
from canc.wording import counted
from canc_runtime.artifact import Artifact
from canc_runtime.logs.places import file_digest


def write_report(path: Path, evaluation: TableEvaluation, artifact: Artifact, notes: Sequence[str]) -> None:
    manifest, tables, figures = artifact.manifest, evaluation.tables, evaluation.figures
    label = manifest["table"]["label"]
    tiles, results = _regression(evaluation, label) if "mae" in figures else _classification(evaluation)
    lead = (
        f"The compiled model predicted the column “{label}” for {counted(figures['count'], evaluation.noun)} "
        f"of {counted(len(tables), 'table')}."
    )
    rows = [(table["name"], f"{table['count']:,}", "YES" if table["trained_on"] else "no") for table in tables]
    listed = Table([("Table", f"{evaluation.noun.capitalize()}s", "Trained on"), *rows])
    sections = [
        Section("Summary", [Text(lead, "lead"), Tiles(tiles), Caveats(notes), listed]),
        results,
        training_section(artifact),
        cost_section(manifest),
        provenance_section(artifact, {table["name"]: file_digest(Path(table["name"])) for table in tables}),
    ]
    write_page(path, "Evaluation of a model on tables", subject(artifact), sections)


def _classification(evaluation: TableEvaluation) -> tuple[list[Tile], Section]:
    figures = evaluation.figures
    tiles = [
        Tile(
            "Accuracy",
            f"{figures['accuracy']:.4f}",
            f"always the commonest class: {figures['baseline']['accuracy']:.4f}",
        ),
        Tile("Macro F1", f"{figures['macro_f1']:.4f}", "the mean over the classes that occur"),
    ]
    blocks: list[Block] = [
        Text(f"What each {evaluation.noun} was, and what the model called it."),
        charts.confusion_chart(figures["confusion"], evaluation.noun),
        Table.of(evaluation.confusion_rows()),
        Table.of(evaluation.class_rows()),
    ]
    return tiles, Section("Confusion matrix", blocks)


def _regression(evaluation: TableEvaluation, label: str) -> tuple[list[Tile], Section]:
    figures, baseline = evaluation.figures, evaluation.figures["baseline"]
    tiles = [Tile(title, f"{figures[key]:.4g}", f"training mean: {baseline[key]:.4g}") for key, title in ERRORS.items()]
    data = [
        charts.labelled_bars(name, [own[key] for key in ERRORS], [f"{own[key]:.4g}" for key in ERRORS], colour)
        for name, own, colour in (("model", figures, charts.BLUE), ("training mean", baseline, charts.GREY))
    ]
    axes = {"xaxis": axis(f"Error in {charts.label(label)}"), "yaxis": named_axis(list(ERRORS.values()))}
    how = "The model beside the plainest guess, which is always the mean of the training labels. Shorter is better."
    drawn = chart("Errors", data, 280, "", showlegend=True, **axes)
    return tiles, Section("Errors", [Text(how), drawn, Table.of(evaluation.error_rows())])
