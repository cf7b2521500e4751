"""Mines signatures on real vehicles, and tries them on traffic that the miner never saw.

python -m benchmarks.mining             the tables of docs/mining.md
python -m benchmarks.mining --tuning    all but the first, with the training drives cut in two and no test data
python -m benchmarks.mining --hours 1   time and memory, on that much attack-free traffic
"""

from __future__ import annotations

import argparse
import resource
import tempfile
import time
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

import canc
from benchmarks.report import heading, row
from canc.mining.logs import mine
from canc.mining.matcher import Matcher
from canc.mining.proposing import Caution, Proposer
from canc.mining.reference import Reference
from canc.mining.traffic import Vehicle
from canc.mining.trying import try_signatures
from canc.signatures.model import Signature
from canc.traffic.attacks import ATTACK_KINDS, inject
from canc_runtime import read_log, write_log
from canc_runtime.errors import Note
from canc_runtime.frames import SECOND, Frames

VEHICLES = ("road", "volvo", "crysys", "isuzu", "giulia")
EVENTS, SEEDS = 4, 3
ATTACKED_FRAMES = 100_000

Drives = dict[str, Frames]


def load(folder: Path) -> Drives:
    return {path.name.partition(".")[0]: read_log(path) for path in sorted(folder.iterdir())}


def genuine(drives: Iterable[Frames]) -> list[Frames]:
    return [frames[~frames.is_attack] for frames in drives]


def distinct_drives(vehicle: str, test: Drives) -> list[Frames]:
    """One capture of each drive: the others repeat it with another attack."""
    if vehicle == "road":
        return genuine(frames for name, frames in test.items() if not name.endswith("masquerade"))
    return genuine([next(iter(test.values()))])


def caught(signatures: Sequence[Signature], frames: Frames) -> np.ndarray:
    if not signatures:
        return np.zeros(len(frames), np.bool_)
    return Matcher(signatures, frames.buses).match(frames) != 0


def result(source: str, signatures: Sequence[Signature], causes: Iterable[str], name: str, frames: Frames) -> str:
    matched, attack = caught(signatures, frames), frames.is_attack
    recall = f"{matched[attack].mean():.1%} of {attack.sum():,}"
    false = f"{matched[~attack].sum():,} of {(~attack).sum():,}"
    return row([source, len(signatures), name, recall, false, ", ".join(dict.fromkeys(causes))])


def recorded_attacks(train: dict[str, Drives], test: dict[str, Drives]) -> None:
    print(
        heading(["Mined from", "Signatures", "Tried on", "Attack frames matched", "Genuine frames matched", "Refusals"])
    )
    road = list(train["road"].values())
    with tempfile.TemporaryDirectory() as folder:
        write_log(genuine(road)[0], Path(folder, "normal.log"))
        spec = Path(folder, "rules.canspec")
        spec.write_text(
            'canspec 1\ndata { train = "normal.log" }\ndetector rules = profile()\ncascade { rules: alert if broken }\n'
        )
        artifact = canc.build(spec, output=Path(folder, "rules"))
        sources = {"ROAD labels": mine(road, road), "ROAD alarms": mine(road[1:], road[:1], artifact, alarms=True)}
    for source, mined in sources.items():
        for name, frames in test["road"].items():
            print(result(source, mined.signatures, (own.cause for own in mined.refusals), f"`{name}`", frames))
    # These have no attack in train, so the first half of each attack is mined and the rest of its capture is tried.
    for vehicle in ("volvo", "crysys"):
        for name, frames in test[vehicle].items():
            if len(rows := np.flatnonzero(frames.is_attack)):
                middle = rows[len(rows) // 2]
                mined = mine(frames[:middle], train[vehicle].values())
                causes = (own.cause for own in mined.refusals)
                print(result(f"{vehicle} `{name}`", mined.signatures, causes, "its second half", frames[middle:]))


def generated_attacks(train: dict[str, list[Frames]], other: dict[str, list[Frames]], margin: int, trust: bool) -> None:
    print(
        heading(
            [
                "As labels" if trust else "As alarms",
                "Attacks",
                "Signatures",
                "Frames matched",
                "Signatures that match another drive",
                "Refusal",
            ]
        )
    )
    for kind in (kind for kind in ATTACK_KINDS if kind != "suppress"):
        counts: Counter[str] = Counter()
        causes: Counter[str] = Counter()
        for vehicle in VEHICLES:
            signatures: list[Signature] = []
            for seed in range(SEEDS):
                try:
                    injection = inject(train[vehicle][0][:ATTACKED_FRAMES], [kind], seed, events=EVENTS, seconds=1)
                except canc.CancError:
                    continue
                frames, late = injection.frames, np.zeros(len(injection.frames), np.bool_)
                for attack in injection.attacks:
                    late |= (frames.time_us >= (attack.start_us + attack.end_us) // 2) & (
                        frames.time_us <= attack.end_us
                    )
                late &= frames.is_attack
                mined = mine(frames[~late], train[vehicle], margin=margin, trust=trust)
                signatures += mined.signatures
                matched = int(caught(mined.signatures, frames)[late].sum())
                counts.update(attacks=len(injection.attacks), frames=int(late.sum()), matched=matched)
                for refusal in mined.refusals:
                    causes[refusal.cause] += refusal.frames
            counts.update(signatures=len(signatures))
            if signatures:
                counts.update(noisy=len(try_signatures(signatures, other[vehicle]).matches))
        recall = f"{counts['matched'] / counts['frames']:.1%} of {counts['frames']:,}"
        commonest = causes.most_common(1)[0][0] if causes else ""
        print(row([kind, counts["attacks"], counts["signatures"], recall, counts["noisy"], commonest]), flush=True)


def false_evidence(train: dict[str, list[Frames]], other: dict[str, list[Frames]], margins: Sequence[int]) -> None:
    """The worst that a liar or a false alarm can do: every frame of another drive, given as an attack."""
    print(heading(["Vehicle", "Attack-free s", "IDs", "As alarms", *(f"As labels, margin {own}" for own in margins)]))
    cautions = [Caution(), *(Caution(margin, trust=True) for margin in margins)]
    vehicle = Vehicle(None)
    for name in VEHICLES:
        reference, fooled = Reference(vehicle.logs(train[name])), defaultdict(set)
        for caution in cautions:
            for frames in other[name]:
                proposals = Proposer(reference, vehicle, caution).propose(frames)
                fooled[caution] |= {(proposal.pattern.id, proposal.pattern.extended) for proposal in proposals}
        print(row([name, f"{reference.seconds:.0f}", len(reference.messages), *(len(fooled[own]) for own in cautions)]))


def scale(road: Drives, hours: float) -> None:
    drive = genuine(road.values())[0]
    period = drive.duration_us + 1000
    with tempfile.TemporaryDirectory() as folder:
        log, copies = Path(folder, "long.log"), round(hours * 3600 * SECOND / period)
        write_log((replace(drive, time_us=drive.time_us + copy * period) for copy in range(copies)), log)
        start = time.process_time()
        mined = mine(road.values(), log)
        seconds, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(f"{mined.candidates[0].normal_frames:,} frames: {seconds:.1f} s of CPU, and {peak} MiB at the peak")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--vehicles", type=Path, default=Path("../shared/vehicles"))
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--margin", type=int, default=Caution().margin)
    parser.add_argument("--hours", type=float)
    options = parser.parse_args()
    warnings.simplefilter("ignore", Note)
    if options.hours:
        scale(load(options.vehicles / "road" / "train"), options.hours)
        return
    drives = {vehicle: load(options.vehicles / vehicle / "train") for vehicle in VEHICLES}
    train = {vehicle: genuine(own.values()) for vehicle, own in drives.items()}
    if options.tuning:
        other = {vehicle: [own[0][len(own[0]) // 2 :], *own[1:]] for vehicle, own in train.items()}
        train = {vehicle: [own[0][: len(own[0]) // 2]] for vehicle, own in train.items()}
    else:
        test = {vehicle: load(options.vehicles / vehicle / "test") for vehicle in VEHICLES}
        other = {vehicle: distinct_drives(vehicle, own) for vehicle, own in test.items()}
        recorded_attacks(drives, test)
    for trust in (True, False):
        generated_attacks(train, other, options.margin, trust)
    false_evidence(train, other, (1, 3, 6))


if __name__ == "__main__":
    main()
