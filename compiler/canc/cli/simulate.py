"""Write a labelled log of a simulated drive."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import canc_runtime


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--output", "-o", type=Path, required=True, metavar="LOG")
    parser.add_argument("--seconds", type=float, default=60, help="default: 60")
    parser.add_argument("--seed", type=int, default=0, help="picks the drive")
    parser.add_argument("--vehicle", type=int, default=0, help="picks the IDs, periods and layouts")
    parser.add_argument("--attacks", nargs="+", default=[], metavar="KIND", help="inject one attack of each kind")


def execute(options: Namespace) -> None:
    from canc.traffic.attacks import inject
    from canc.traffic.simulator import simulate

    frames = simulate(options.seconds, options.seed, vehicle=options.vehicle)
    if options.attacks:
        injection = inject(frames, options.attacks, options.seed, events=1)
        frames = injection.frames
        for attack in injection.attacks:
            print(f"{attack.kind} from {attack.start_us / 1e6:.2f} s to {attack.end_us / 1e6:.2f} s")
    canc_runtime.write_log(frames, options.output)
    print(f"Wrote {len(frames):,} frames to {options.output}")
