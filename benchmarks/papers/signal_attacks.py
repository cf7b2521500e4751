"""The five attacks of the SynCAN data set, put into a spec's held-out traffic."""

from __future__ import annotations

from dataclasses import dataclass

from canc.language.spec import Spec
from canc.operators.signals import Signals
from canc.progress import quiet
from canc.rule_stage import RuleContext
from canc.signals.catalog import physical_signals
from canc.traffic.capture import Capture
from canc.train.augmentation import attack_captures, derive_seed
from canc.train.splits import load_splits, test_captures
from canc_runtime.frames import SECOND

KINDS = ("plateau", "drift", "playback", "suppress", "flood")
_DURATION = 2 * SECOND


@dataclass(frozen=True)
class SignalAttacks:
    captures: list[Capture]
    watched: int  # signals that the spec's model reads
    physical: int  # signals on the bus


def signal_attacks(spec: Spec, seed: int, *, aimed: bool = True) -> SignalAttacks:
    """A copy of each test capture for each kind, filled with attacks.

    Their victims are the watched signals, or with `aimed` false all of the bus's physical signals.
    """
    encoder = next(step for stage in spec.stages for step in stage.steps if isinstance(step, Signals))
    splits = load_splits(spec, quiet)
    context = RuleContext(splits.databases)
    watched = encoder.watched(splits.train, context)
    physical = physical_signals(watched[0].drives, context)
    aim = [signal.place for signal in (watched if aimed else physical)]
    held_out = list(test_captures(spec, splits, quiet))
    captures = [
        capture
        for number, kind in enumerate(KINDS)
        for capture in attack_captures(held_out, [kind], _DURATION, derive_seed(seed, number), aim)
    ]
    return SignalAttacks(captures, len(watched), len(physical))
