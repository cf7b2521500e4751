"""`canc simulate`: a labelled drive of a made-up vehicle."""

from collections.abc import Sequence

from canc.progress import Progress, quiet
from canc.traffic import simulator
from canc.traffic.attacks import inject
from canc_runtime.frames import SECOND, Frames


def simulate(
    seconds: float = 60,
    *,
    seed: int = 0,
    vehicle: int = 0,
    attacks: str | Sequence[str] = (),
    progress: Progress = quiet,
) -> Frames:
    """One attack of each kind is injected, and `progress` is told when. `vehicle` picks the IDs and layouts."""
    frames = simulator.simulate(seconds, seed, vehicle=vehicle)
    if not attacks:
        return frames
    injection = inject(frames, [attacks] if isinstance(attacks, str) else list(attacks), seed, events=1)
    for attack in injection.attacks:
        progress(f"{attack.kind} from {attack.start_us / SECOND:.2f} s to {attack.end_us / SECOND:.2f} s")
    return injection.frames
