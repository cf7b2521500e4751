"""`canc simulate` and `canc inject`: labelled traffic to try a detector on."""

from collections.abc import Sequence

from canc.progress import Progress, quiet
from canc.traffic import simulator
from canc.traffic.attacks import inject as inject_attacks
from canc_runtime.dataframes import Log, frames_of
from canc_runtime.frames import SECOND, Frames, format_id, split_stream


def simulate(seconds: float = 60, *, seed: int = 0, vehicle: int = 0, attacks: str | Sequence[str] = ()) -> Frames:
    """A drive of a made-up vehicle. `seed` picks the drive, and `vehicle` the IDs, periods and layouts."""
    return inject(simulator.simulate(seconds, seed, vehicle=vehicle), attacks, seed=seed)


def inject(log: Log, attacks: str | Sequence[str], *, seed: int = 0, progress: Progress = quiet) -> Frames:
    """The log's frames with one attack of each kind. `progress` is told when each runs, and on which ID."""
    frames = frames_of(log)
    if not attacks:
        return frames
    injection = inject_attacks(frames, [attacks] if isinstance(attacks, str) else list(attacks), seed, events=1)
    for attack in injection.attacks:
        victim = ""
        if attack.stream is not None:
            bus, extended, id = split_stream(attack.stream)
            victim = f" on {injection.frames.buses[bus]} {format_id(id, extended)}"
        progress(f"{attack.kind} from {attack.start_us / SECOND:.2f} s to {attack.end_us / SECOND:.2f} s{victim}")
    return injection.frames
