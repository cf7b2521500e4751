"""Measures the spec that `canc init` writes against the detection targets, on real vehicles and on compiled code.

    python benchmarks/detection.py                             every vehicle, the worst of three seeds
    python benchmarks/detection.py --vehicle road --seed 0     one build, for tuning; add --no-cost to skip the emulator

docs/evaluation.md defines the measures.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import canc
from canc.evaluate.alerts import Alerts
from canc.evaluate.detection import Detection, ratio
from canc.evaluate.timeline import Timeline
from canc.traffic.capture import Capture
from canc_runtime import Artifact, read_log, write_log
from canc_runtime.buses import without_channels
from canc_runtime.emulator import Emulator
from canc_runtime.errors import Note
from canc_runtime.frames import SECOND

KINDS = ("plateau", "drift", "playback", "suppress")
TRAINING_SHARE = 0.7
KIB = 1024


@dataclass(frozen=True)
class Vehicle:
    credit: str
    split: str = ""  # the logs to cut in two, where there is no train/ and test/
    dbc: str = ""
    dropped: tuple[str, ...] = ()
    injections: tuple[str, ...] = ()  # test captures that are held to a per-frame F1
    masquerades: tuple[str, ...] = ()
    copies: int = 0  # of each test drive, for each kind of attack injected into it
    tuned_on: bool = True


VEHICLES = {
    "road": Vehicle(
        "ROAD, Verma et al., ORNL",
        injections=("correlated_signal_3", "fuzzing_2", "reverse_light_off_1"),
        masquerades=("correlated_signal_3_masquerade", "reverse_light_off_1_masquerade"),
    ),
    "volvo": Vehicle(
        "DAGA, Stabili et al.", injections=("flood", "id_fuzz", "payload_fuzz", "replay_one_id", "replay_sequence")
    ),
    "crysys": Vehicle("Gazdag et al., CrySyS Lab", masquerades=("plateau_one_id", "plateau_two_ids")),
    "isuzu": Vehicle("ReCAN, Zago et al.", copies=1),
    "giulia": Vehicle("ReCAN, Zago et al.", copies=8),
    "kona": Vehicle("projectgus", split="*.csv.gz"),
    "rav4": Vehicle("comma2k19, comma.ai", "*.log.gz", "toyota.dbc", ("can128", "can129"), tuned_on=False),
    "j1939": Vehicle("CSS Electronics", "*.mf4", tuned_on=False),
}


@dataclass
class Run:
    """One vehicle with one seed."""

    detections: dict[str, Detection] = field(default_factory=dict)  # by test capture
    on_any_id: dict[str, float | None] = field(default_factory=dict)  # the share of its attacks with an alarm on
    injected: Counter[str] = field(default_factory=Counter)  # by kind
    caught: Counter[str] = field(default_factory=Counter)
    false_alarms_after_injection: int = 0
    cost: dict[str, int] = field(default_factory=dict)

    @property
    def false_alarms(self) -> int:
        return sum(detection.false_alarms for detection in self.detections.values())


Runs = dict[str, Run]  # by vehicle, with one seed


def prepare(vehicle: Vehicle, data: Path, work: Path) -> tuple[Path, list[Capture]]:
    """The spec that `canc init` writes, and the test captures."""

    def read(path: Path) -> Capture:
        return Capture(path.name.partition(".")[0], without_channels(read_log(path), vehicle.dropped))

    work.mkdir()
    if vehicle.split:
        logs = [read(path) for path in sorted(data.glob(vehicle.split))]
        train = [work / f"{log.name}.log" for log in logs]
        for log, path in zip(logs, train, strict=True):
            write_log(log.part(0, TRAINING_SHARE).frames, path)
        tests = [log.part(TRAINING_SHARE, 1) for log in logs]
    else:
        train, tests = sorted(data.glob("train/*")), [read(path) for path in sorted(data.glob("test/*"))]
    return canc.init(train, work / "init.canspec", dbc=data / vehicle.dbc if vehicle.dbc else None), tests


def build(spec: Path, seed: int, target: str) -> Artifact:
    seeded = spec.with_name(f"seed{seed}.canspec")
    seeded.write_text(f"{spec.read_text()}\nbuild {{ seed = {seed} }}\n")
    return canc.build(seeded, target, spec.with_name(f"{target}-{seed}"))


def judge(artifact: Artifact, vehicle: Vehicle, tests: list[Capture], seed: int) -> Run:
    run = Run()
    for test in tests:
        result = artifact.run(test.frames)
        capture = Capture(test.name, result.frames)  # with the detector's bus numbers
        run.detections[test.name] = Detection()
        run.detections[test.name].add(capture, result)
        run.on_any_id[test.name] = share_in_alarm_on_any_id(Timeline(capture), Alerts.of(result))
        for kind in KINDS:
            for copy in range(vehicle.copies):
                attacked = capture.attacked([kind], seed * vehicle.copies + copy)
                judge_injected(attacked, Alerts.of(artifact.run(attacked.frames)), Alerts.of(result), run)
    return run


def share_in_alarm_on_any_id(timeline: Timeline, alerts: Alerts) -> float | None:
    """For information only: a false signal can raise its alarm on the ID of a true one that disagrees with it."""
    in_alarm = sum(event.seconds_with(timeline.during(event, alerts)) for event in timeline.events)
    return ratio(in_alarm, sum(event.seconds for event in timeline.events))


def judge_injected(attacked: Capture, alerts: Alerts, unattacked: Alerts, run: Run) -> None:
    """An alert is due to an injected attack if the same drive without the attack gives none on that ID then."""
    timeline = Timeline(attacked)
    for event in timeline.events:
        anyway = unattacked.between(event.start_us - SECOND, event.end_us + 2 * SECOND)
        run.injected[event.name] += 1
        run.caught[event.name] += bool(len(timeline.during(event, alerts).not_on(anyway.stream).time_us))
    run.false_alarms_after_injection += timeline.quiet_seconds_in_alarm(alerts.not_on(unattacked.stream))


def cost_counter(tests: list[Capture]) -> Callable[[Artifact], dict[str, int]]:
    """Counts every step and poll of the whole captures. Seeds that give the same binary are counted once."""
    counted: dict[str, dict[str, int]] = {}

    def count(artifact: Artifact) -> dict[str, int]:
        manifest, machine = artifact.manifest, artifact.machine
        assert isinstance(machine, Emulator)
        binary, step, poll = (
            manifest["files"][manifest["binary"]],
            *(f"{manifest['prefix']}_{f}" for f in ("step", "poll")),
        )
        if binary not in counted:
            with machine.counting(step, poll) as counts:
                for test in tests:
                    artifact.run(test.frames)
            mean = round(statistics.fmean(counts[step]) + sum(counts[poll]) / len(counts[step]))
            counted[binary] = {"mean": mean, "worst": max(counts[step]), "frames": len(counts[step])}
        return counted[binary] | {key: manifest["cost"][key] for key in ("flash_bytes", "ram_bytes")}

    return count


def target_rows(seeds: list[Runs]) -> Iterator[Sequence[object]]:
    """Each row is its own worst over the seeds. A row is judged only if every vehicle that it needs was run."""
    present = seeds[0].keys()

    def row(title: str, needs: Sequence[str], measured: str, target: str, met: bool) -> Sequence[str]:
        absent = [name for name in needs if name not in present]
        return title, measured, target, f"partial: no {', '.join(absent)}" if absent else "yes" if met else "**no**"

    def having(chosen: Callable[[Vehicle], object]) -> tuple[list[str], list[str]]:
        needs = [name for name, vehicle in VEHICLES.items() if chosen(vehicle)]
        return needs, [name for name in needs if name in present]

    for name, title, least in (("road", "ROAD injections", 0.99), ("volvo", "Volvo families", 0.92)):
        if name in present:
            scores = [min(runs[name].detections[log].f1 or 0 for runs in seeds) for log in VEHICLES[name].injections]
            measured = ", ".join(f"{score:.4f}" for score in scores)
            yield row(f"{title}, per-frame F1", [name], measured, f"{least} each", min(scores) >= least)

    needs, names = having(lambda vehicle: vehicle.masquerades)
    if names:
        logs = [(name, log) for name in names for log in VEHICLES[name].masquerades]
        count = min(sum((runs[n].detections[log].share_in_alarm() or 0) >= 0.5 for n, log in logs) for runs in seeds)
        title = "Masquerade captures with the alarm on for half of the attack"
        yield row(title, needs, f"{count} of {len(logs)}", "3 or more", count >= 3)

    needs, names = having(lambda vehicle: vehicle.copies)
    if names:
        totals = [
            (sum(runs[name].caught.total() for name in names), sum(runs[name].injected.total() for name in names))
            for runs in seeds
        ]
        caught, events = min(totals, key=lambda total: total[0] / total[1])
        measured = f"{caught / events:.1%} ({caught} of {events})"
        yield row("Events injected into Isuzu and Giulia, caught", needs, measured, "90%", caught >= 0.9 * events)

    needs, names = having(lambda vehicle: not vehicle.split)
    if names:
        count = max(sum(runs[name].false_alarms for name in names) for runs in seeds)
        measured = f"{count} in {sum(quiet_seconds(seeds[0][name]) for name in names):,.0f} s"
        yield row("False alarms over every test capture", needs, measured, "at most 1", count <= 1)

    if "kona" in present:
        count = max(runs["kona"].false_alarms for runs in seeds)
        measured = f"{count} in {quiet_seconds(seeds[0]['kona']):,.0f} s"
        yield row("Kona, false alarms in the last 30%", ["kona"], measured, "at most 2", count <= 2)

    if "road" in present and seeds[0]["road"].cost:
        cost = {key: max(runs["road"].cost[key] for runs in seeds) for key in seeds[0]["road"].cost}
        title = f"ROAD on Cortex-M7, instructions a frame, mean / worst (all {cost['frames']:,} test frames)"
        met = cost["mean"] <= 300 and cost["worst"] <= 4000
        yield row(title, ["road"], f"{cost['mean']:,} / {cost['worst']:,}", "300 / 4,000", met)
        flash, ram = cost["flash_bytes"] / KIB, cost["ram_bytes"] / KIB
        measured = f"{flash:.1f} KiB / {ram:.1f} KiB"
        yield row("ROAD on Cortex-M7, flash / RAM", ["road"], measured, "64 KiB / 16 KiB", flash <= 64 and ram <= 16)


def capture_rows(seeds: list[Runs], tuned_on: bool) -> Iterator[Sequence[object]]:
    def worst(values: list[float | None], spelling: str) -> str:
        known = [value for value in values if value is not None]
        return format(min(known), spelling) if known else ""

    for name in (name for name in seeds[0] if VEHICLES[name].tuned_on == tuned_on):
        for log in seeds[0][name].detections:
            found = [runs[name].detections[log] for runs in seeds]
            noisiest = max(found, key=lambda each: each.false_alarms)
            causes = [f"{cause} x{count}" for cause, count in noisiest.false_alarm_causes.most_common()]
            yield (
                f"{name}/{log}",
                worst([each.f1 for each in found], ".4f"),
                ", ".join(f"{kind} {min(f.caught[kind] for f in found)}/{n}" for kind, n in found[0].events.items()),
                worst([each.share_in_alarm() for each in found], ".0%"),
                worst([runs[name].on_any_id[log] for runs in seeds], ".0%"),
                f"{noisiest.false_alarms} in {found[0].quiet_us / SECOND:,.0f} s",
                ", ".join(causes[:6]) + (f" and {len(causes) - 6} more" if len(causes) > 6 else ""),
            )


def injected_rows(seeds: list[Runs]) -> Iterator[Sequence[object]]:
    for name in (name for name in seeds[0] if VEHICLES[name].copies):
        runs = [each[name] for each in seeds]
        worst = {kind: min(runs, key=lambda run: run.caught[kind] / run.injected[kind]) for kind in KINDS}
        counts = [f"{run.caught[kind]}/{run.injected[kind]}" for kind, run in worst.items()]
        yield name, *counts, max(run.false_alarms_after_injection for run in runs)


def quiet_seconds(run: Run) -> float:
    return sum(detection.quiet_us for detection in run.detections.values()) / SECOND


def print_table(title: str, header: Sequence[str], rows: Iterator[Sequence[object]]) -> None:
    if body := list(rows):
        print(f"## {title}\n")
        for row in (header, ["---"] * len(header), *body):
            print(f"| {' | '.join(map(str, row))} |")
        print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--vehicle", action="append", choices=VEHICLES, help="may be repeated; default: all")
    parser.add_argument("--seed", action="append", type=int, help="may be repeated; default: 0, 1 and 2")
    parser.add_argument("--no-cost", dest="cost", action="store_false", help="skip the Cortex-M7 build and emulator")
    parser.add_argument("--data", type=Path, default=Path(__file__).resolve().parents[2] / "shared" / "vehicles")
    options = parser.parse_args()
    names = [name for name in VEHICLES if name in (options.vehicle or VEHICLES)]
    if absent := [name for name in names if not (options.data / name).is_dir()]:
        parser.error(f"{options.data} has no {', '.join(absent)}; name the folder of vehicles with --data")

    seeds: dict[int, Runs] = {seed: {} for seed in options.seed or range(3)}
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as work, warnings.catch_warnings(action="ignore", category=Note):
        for name in names:
            spec, tests = prepare(VEHICLES[name], options.data / name, Path(work, name))
            count_cost = cost_counter(tests)
            for seed, runs in seeds.items():
                runs[name] = judge(build(spec, seed, "x86-64"), VEHICLES[name], tests, seed)
                if name == "road" and options.cost:
                    runs[name].cost = count_cost(build(spec, seed, "cortex-m7"))
                print(f"[{time.monotonic() - start:4.0f} s] {name}, seed {seed}", file=sys.stderr)

    results = list(seeds.values())
    columns = ("Capture", "F1", "Events caught", "Alarm on its IDs", "On any ID", "False alarms", "Their rules and IDs")
    title = f"Targets (the worst of seeds {', '.join(map(str, seeds))})"
    print_table(title, ("Measure", "Measured", "Target", "Met"), target_rows(results))
    print_table("Test captures", columns, capture_rows(results, tuned_on=True))
    print_table("Injected events caught", ("Vehicle", *KINDS, "New false alarms between them"), injected_rows(results))
    print_table("Vehicles without a target, the last 30%", columns, capture_rows(results, tuned_on=False))
    print(f"Data: {'; '.join(f'{name}: {VEHICLES[name].credit}' for name in names)}.")


if __name__ == "__main__":
    main()
