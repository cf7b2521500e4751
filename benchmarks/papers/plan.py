"""Which trials make up each table."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.papers import trials
from benchmarks.papers.signal_attacks import KINDS
from benchmarks.papers.trials import Trial

_FRAME_VEHICLES = {"ROAD": "road", "Volvo": "volvo"}
_SIGNAL_VEHICLES = {"Isuzu": "isuzu", "CrySyS": "crysys"}
_CELLS = ("B0005", "B0006", "B0007", "B0018")
# Each spec's detectors, and the test share of its paper's random split: a quarter where the paper gives none.
_FRAME_SYSTEMS = {
    "rbm_augment": (("residual_plain", "residual_augmented", "efficient_plain", "efficient_augmented"), 25),
    "mosaic_cnn": (("cnn", "cnn_11_bits", "cnn_29_bits"), 25),
    "deepxg": (("network",), 25),
    "atben": (("forest",), 40),
}


@dataclass(frozen=True)
class Table:
    titles: tuple[str, ...]
    columns: dict[str, str]  # each heading's figure
    trials: list[Trial]


def tables(shared: Path) -> dict[str, Table]:
    return {
        "frames": Table(
            ("Data", "Detector", "Split"),
            {"Accuracy": "accuracy", "F1": "f1", "Normal flagged": "flagged"}
            | {"With `auto`: events caught": "auto caught", "and false alarms/h": "auto false_alarms"},
            list(_frames(shared)),
        ),
        "fidelity": Table(
            ("Test frames",),
            {"Cosine": "cosine", "Pearson": "pearson", "Copies": "copies"}
            | {"Real frames' cosine": "real cosine", "Their Pearson": "real pearson"},
            list(_fidelity(shared / "vehicles" / "road")),
        ),
        "signals": Table(
            ("Data", "Detector"),
            {"Signals watched": "watched", "Of": "physical", "Windows attacked": "attacked"}
            | {"Precision": "precision", "Recall": "recall"}
            | {kind.capitalize(): f"{kind} recall" for kind in KINDS}
            | {"Recall, any signal": "anywhere recall", "Events caught": "caught", "False alarms/h": "false_alarms"},
            list(_signals(shared)),
        ),
        "flows": Table(("Split",), {"Accuracy": "accuracy", "Macro F1": "macro_f1"}, list(_flows(shared))),
        "battery": Table(
            ("Split",),
            {"Mean absolute error, Ah": "mae", "Of the training mean": "baseline mae"},
            list(_battery(shared)),
        ),
    }


def _by_capture(folder: Path) -> str:
    return f'train = "{folder}/train/*", test = "{folder}/test/*"'


def _frames(shared: Path) -> Iterator[Trial]:
    for name, vehicle in _FRAME_VEHICLES.items():
        folder = shared / "vehicles" / vehicle
        logs, recorded = sorted(folder.glob("train/*")), trials.on_recorded_attacks
        yield Trial("deepxg", (name, "default", "capture"), _by_capture(folder), recorded, training_logs=logs)
        for spec, (stages, test_share) in _FRAME_SYSTEMS.items():
            at_random = f'train = "{folder}/*/*", split = random(test = {test_share}%)'
            for stage in stages:
                title = f"{spec}: {stage}" if len(stages) > 1 else spec
                judge = trials.on_attack_combinations if spec == "mosaic_cnn" else recorded
                yield Trial(spec, (name, title, "random"), at_random, recorded, stage)
                yield Trial(spec, (name, title, "capture"), _by_capture(folder), judge, stage)


def _fidelity(road: Path) -> Iterator[Trial]:
    train = f'train = "{road}/train/*"'
    splits = {
        "A random quarter": f"{train}, split = random()",
        "Another capture of the same attack": f'{train}, test = "{road}/test/correlated_signal_3.csv.gz"',
        "A capture that spoofs another ID": f'{train}, test = "{road}/test/reverse_light_off_1.csv.gz"',
    }
    return (Trial("rbm_augment", (title,), data, trials.fidelity) for title, data in splits.items())


def _signals(shared: Path) -> Iterator[Trial]:
    for name, vehicle in _SIGNAL_VEHICLES.items():
        folder = shared / "vehicles" / vehicle
        data = f'train = "{folder}/train/*", test = "{folder}/test/*.log.gz"'  # the drives with no attack of their own
        yield Trial("lstm_autoencoder", (name, "lstm_autoencoder"), data, trials.on_signal_attacks)
        logs = sorted(folder.glob("train/*"))
        yield Trial("lstm_autoencoder", (name, "default"), data, trials.on_signal_attacks, training_logs=logs)


def _flows(shared: Path) -> Iterator[Trial]:
    # The paper's classes: it merges the two password attacks.
    merged = 'merge("brute force", ["FTP-Patator", "SSH-Patator"])'
    train = f'train = table("{shared}/tables/cicids2017/*.csv.gz", classes = {merged})'
    for title, split in (("Random, 60/40", "random"), ("The last 40% of each label in each file", "tail")):
        yield Trial("atben", (title,), f"{train}, split = {split}(test = 40%)", trials.on_tables)


def _battery(shared: Path) -> Iterator[Trial]:
    cycles = f'"{shared}/tables/battery/discharge.csv.gz", label = capacity, group = [cell, cycle]'
    for cell in _CELLS:
        own = f'rows(cell, "{cell}")'
        data = f"train = table({cycles}, drop = {own}), test = table({cycles}, keep = {own}), holdout = 10%"
        yield Trial("battery_capacity", ("Each cell left out in turn",), data, trials.on_tables, part=cell)
    data = f"train = table({cycles}), split = random(), holdout = 10%"
    yield Trial("battery_capacity", ("Cycles at random",), data, trials.on_tables)
