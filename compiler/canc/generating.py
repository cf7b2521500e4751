"""`canc generate`: one generator's traffic as a log, and how it compares with real attacks."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from canc.evaluate.text import format_figure, format_table
from canc.generation.bits import BitReader
from canc.generation.learning import attack_classes, labelled
from canc.generation.measures import Measures, Sample, Sampler
from canc.language.checker import check
from canc.language.operator import Pipeline
from canc.language.spec import Spec
from canc.operators.encoders import Bits
from canc.operators.generators import LearnedGenerator
from canc.progress import Progress, quiet
from canc.traffic.capture import Capture, fingerprints
from canc.train import augmentation
from canc.train.augmentation import Augmenter, derive_seed
from canc.train.splits import load_splits, test_captures
from canc_runtime.errors import CancError
from canc_runtime.files import StrPath, refuse_overwriting_input
from canc_runtime.frames import NORMAL, SECOND, Frames
from canc_runtime.logs.writing import holds_labels, write_log
from canspec.diagnostics import suggest

FORMAT_VERSION = 1

_WHOLE_FRAME = Bits.model_validate({"names": ["gap", "id", "payload"]})


@dataclass(frozen=True)
class ClassReport:
    generated: Measures  # against the held-out real frames of the class
    real: Measures  # those held-out frames, against the training frames of the class
    normal: Measures  # held-out normal frames, against the held-out frames of the class


@dataclass(frozen=True, eq=False)
class Generated:
    name: str
    against: str
    frames: Frames
    classes: dict[str, ClassReport]
    files: list[Path]

    def to_json(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "generator": self.name,
            "against": self.against,
            "frames": len(self.frames),
            "files": [str(path) for path in self.files],
            "classes": {name: asdict(report) for name, report in self.classes.items()},
        }

    def __str__(self) -> str:
        written = [f"Wrote {len(self.frames):,} frames to {', and with labels to '.join(map(str, self.files))}"]
        rows = list(self._rows())
        if any(report.real.frames for report in self.classes.values()):
            key = (
                f"Cosine and Pearson are means over all pairs with the class's frames in the `{self.against}` data.\n"
                "`real` compares those frames with the training ones. - means nothing to measure."
            )
        else:
            rows = [(*row[:2], *row[4:]) for row in rows]  # without Cosine and Pearson
            key = f"The `{self.against}` data has no labelled attack of these classes, so fidelity is not measured."
        return "\n\n".join([*written * bool(self.files), format_table(rows), key])

    def _rows(self) -> Iterator[tuple[str, ...]]:
        yield "", "Frames", "Cosine", "Pearson", "Diversity, bits", "Copies"
        for name, report in self.classes.items():
            scale = [("  real", report.real), ("  normal", report.normal)] if report.real.frames else []
            for title, row in [(name, report.generated), *scale]:
                fidelity = format_figure(row.cosine, ".4f"), format_figure(row.pearson, ".4f")
                yield (
                    title,
                    f"{row.frames:,}",
                    *fidelity,
                    format_figure(row.diversity, ".1f"),
                    format_figure(row.copies, ".1%"),
                )


def generate(
    spec: StrPath | Spec,
    name: str,
    output: StrPath | None = None,
    *,
    seed: int | None = None,
    against: Literal["validate", "test"] = "validate",
    progress: Progress = quiet,
    cache: bool = True,
) -> Generated:
    """Run the generator `name` over the spec's training data. `seed` takes the place of the spec's."""
    checked = check(spec)
    pipeline = _find_generator(checked, name)
    if seed is not None:
        if not 0 <= seed < 1 << 31:
            raise CancError(f"a seed is from 0 to {(1 << 31) - 1:,}, and {seed} is not")
        checked = replace(checked, build=checked.build.model_copy(update={"seed": seed}))
    if against not in ("validate", "test") or (against == "test" and not (checked.data.test or checked.data.split)):
        raise CancError(f"the `data` block has no `{against}` to measure against")
    files = [] if output is None else _files(Path(output), checked)

    splits = load_splits(checked, progress)
    augmenter = Augmenter(splits.train, checked.build.seed, progress, cache)
    made = augmenter.generate([pipeline], derive_seed(checked.build.seed, 0))
    held_out = splits.validation if against == "validate" else list(test_captures(checked, splits, progress))
    classes = _measure(pipeline, augmenter, made, held_out)
    if not classes:
        raise CancError(f"`{name}` added no attack frames: `suppress` leaves none, and others need attack-free room")
    frames = _end_to_end(made)
    for path in files:
        write_log(frames if holds_labels(path) else replace(frames, label=np.zeros_like(frames.label)), path)
    return Generated(name, against, frames, classes, files)


def _find_generator(spec: Spec, name: str) -> Pipeline:
    if spec.data.tables:
        raise CancError(f"generators make CAN frames, and the data of {spec.path} is tables")
    generators = {pipeline.name: pipeline for pipeline in spec.pipelines("generator")}
    if name not in generators:
        hint = suggest(name, generators) if generators else f"add `generator {name} = inject([flood, spoof])`"
        raise CancError(f"{spec.path} has no generator called `{name}`; {hint}")
    return generators[name]


def _files(output: Path, spec: Spec) -> list[Path]:
    """The log, and a labelled CSV of the same frames if its format has no place for labels."""
    files = [output] if holds_labels(output) else [output, output.with_name(f"{output.name}.labels.csv")]
    for path in files:
        refuse_overwriting_input(path, *spec.files)
    return files


def _measure(
    pipeline: Pipeline, augmenter: Augmenter, made: list[Capture], held_out: list[Capture]
) -> dict[str, ClassReport]:
    encoder, generator, training = _WHOLE_FRAME, pipeline.steps[-1], augmenter.train
    if isinstance(generator, LearnedGenerator):
        fitted = augmenter.fitted(pipeline)
        encoder, training = fitted.encoder, fitted.examples
        if generator.learn_from:
            held_out = augmentation.generate([pipeline], held_out, derive_seed(augmenter.seed, 1))
    reader = BitReader(encoder, augmenter.train[0].frames.buses)
    sampler = Sampler(reader, (capture.frames[capture.counted] for capture in training))

    def sample(captures: list[Capture], name: str) -> Sample:
        return sampler.sample((capture.frames, labelled(capture, name)) for capture in captures)

    recorded = np.concatenate([fingerprints(capture.frames[capture.frames.is_attack]) for capture in augmenter.train])
    new = [_without_labels_of(recorded, capture) for capture in made]
    normal, reports = sample(held_out, NORMAL), {}
    for name in attack_classes(new):
        real = sample(held_out, name)
        reports[name] = ClassReport(
            sample(new, name).against(real), real.against(sample(training, name)), normal.against(real)
        )
    return reports


def _without_labels_of(recorded: NDArray[np.uint64], capture: Capture) -> Capture:
    """`inject` keeps the attacks that a capture already has, and those are not its work."""
    frames = capture.frames
    return Capture(capture.name, replace(frames, label=frames.label * ~np.isin(fingerprints(frames), recorded)))


def _end_to_end(captures: list[Capture]) -> Frames:
    """One log from time 0, in which each capture starts a whole second after the one before it has ended."""
    parts, start = [], 0
    for frames in (capture.frames for capture in captures):
        parts.append(replace(frames, time_us=frames.time_us - frames.time_us.min() + start))
        start += frames.duration_us + SECOND
    return Frames.concatenate(parts)
