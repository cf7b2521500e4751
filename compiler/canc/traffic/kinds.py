"""The attacks that can be injected. `canc check` loads this."""

from typing import Literal, get_args

AttackKind = Literal["flood", "fuzz", "spoof", "replay", "plateau", "drift", "playback", "suppress"]
ATTACK_KINDS: tuple[str, ...] = get_args(AttackKind)
