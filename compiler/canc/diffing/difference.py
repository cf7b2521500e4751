"""`canc diff`, and its result as text and as JSON."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from canc.diffing.changes import Change
from canc.diffing.contents import compare_contents
from canc.diffing.on_frames import compare_on_frames
from canc.diffing.on_inputs import compare_on_samples, compare_on_table
from canc.diffing.verdicts import LogDifference
from canc.loading import artifact_of
from canc.spreading.finding import local_logs
from canc.wording import counted
from canc_runtime.artifact import Artifact
from canc_runtime.buses import Channels
from canc_runtime.errors import CancError
from canc_runtime.files import StrPath
from canc_runtime.logs import ReadOptions, read_chunks

_LINES_A_SECTION = 12


@dataclass(frozen=True)
class Difference:
    sections: dict[str, list[Change]]
    logs: list[LogDifference]

    @property
    def same(self) -> bool:
        return not self.sections and all(log.same for log in self.logs)

    def to_json(self) -> dict[str, Any]:
        return {
            "format_version": 1,
            "same": self.same,
            "sections": {name: [change.to_json() for change in found] for name, found in self.sections.items()},
            "logs": [{"same": log.same, **asdict(log)} for log in self.logs],
        }

    def text(self, most_lines: int | None = _LINES_A_SECTION) -> str:
        parts = [_section(name.capitalize(), found, most_lines) for name, found in self.sections.items()]
        for log in self.logs:
            parts.append(_section(_headline(log), [*map(_verdict_line, log.verdicts)], most_lines))
            if log.events:
                parts.append(_section(f"{log.name}: events", [*map(_event_line, log.events)], most_lines))
        return "\n\n".join([*parts, f"The artifacts {'are the same' if self.same else 'differ'}."])

    def __str__(self) -> str:
        return self.text()


def diff(
    old: StrPath | Artifact,
    new: StrPath | Artifact,
    logs: StrPath | Iterable[StrPath] = (),
    *,
    channels: Channels | None = None,
    options: ReadOptions | None = None,
    progress: Callable[[Path], AbstractContextManager[Callable[[float], None]]] = lambda _: nullcontext(lambda _: None),
) -> Difference:
    """`logs` are logs for detectors, tables for models trained on tables, and samples for other models."""
    before, after = artifact_of(old), artifact_of(new)

    def compared() -> Iterator[LogDifference]:
        for path in local_logs(logs):
            if (takes := _takes(before)) != _takes(after):
                both = f"{before.folder} takes {takes} and {after.folder} takes {_takes(after)}"
                raise CancError(f"{both}, so nothing runs through both; compare them without {path}")
            if takes != "frames":
                if channels or options not in (None, ReadOptions()):
                    raise CancError(f"channels and reading options are for logs of frames, and these take {takes}")
                yield (compare_on_table if takes == "tables" else compare_on_samples)(before, after, path)
                continue
            with progress(path) as report:
                chunks = read_chunks(path, options, progress=report)
                yield compare_on_frames(before, after, str(path), chunks, channels)

    return Difference(compare_contents(before, after), list(compared()))


def _takes(artifact: Artifact) -> str:
    manifest = artifact.manifest
    return "frames" if manifest["kind"] == "detector" else "tables" if "table" in manifest else "samples"


def _section(title: str, lines: Sequence[object], most: int | None) -> str:
    shown = [f"  {line}" for line in lines[:most]]
    rest = len(lines) - len(shown)
    return "\n".join([title, *shown, *[f"    and {rest:,} more (--all shows them)"] * bool(rest)])


def _headline(log: LogDifference) -> str:
    total = counted(log.count, log.noun)
    text = (
        f"another verdict on {log.changed:,} of {total}{_ways(vars(log))}"
        if log.changed
        else f"the same verdicts on {total}"
    )
    if log.other_scores:
        text += f"; other scores on {log.other_scores:,}"
        text += f", by at most {log.largest_change:.3g}" if log.largest_change else ""
    return f"{log.name}: {text}"


def _ways(group: dict[str, Any]) -> str:
    return "" if group["better"] is None else f" ({group['better']:,} better, {group['worse']:,} worse)"


def _verdict_line(group: dict[str, Any]) -> str:
    old, new = (
        (group[side] or "no prediction") + f" by {group[f'{side}_stage']}" * bool(group[f"{side}_stage"])
        for side in ("old", "new")
    )
    where, first = (
        (f"{group['bus']} {group['id']}  ", f"{group['first']:.6f}") if group["id"] else ("", f"row {group['first']:,}")
    )
    return f"  {where}{old} -> {new}: {group['count']:,}{_ways(group)}, first at {first}"


def _event_line(group: dict[str, Any]) -> str:
    where = " ".join(filter(None, (group["bus"], group["id"])))
    return f"  {where}  {group['rule']} {group['kind']}: {group['gone']:,} gone, {group['added']:,} added{_ways(group)}"
