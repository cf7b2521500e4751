"""What a pack takes away from the one before it: keys for good, and signatures and limits until the next."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator

from canc_runtime.errors import CancError, Note
from canc_runtime.packs import Endorsement, Pack


def key_changes(last: Pack | None, signer: Endorsement) -> Iterator[str]:
    if signer.root > (last.rank.root if last else 0):
        yield f"this key is under root {signer.root}: a device that loads the pack refuses the earlier roots for good"
    elif last and signer.root == last.rank.root and signer.epoch > last.rank.epoch:
        yield f"this key starts epoch {signer.epoch}: a device that loads the pack refuses the earlier epochs for good"
    elif last and signer[:2] == last.endorsement[:2] and signer.key != last.endorsement.key:
        yield f"another key signed the last pack in epoch {signer.epoch}, and only a higher epoch retires it"


def note_removed(last: Pack, names: Iterable[str]) -> None:
    kept = set(names)
    if gone := [f"`{named.name}`" for named in last.notes if named.name not in kept]:
        warnings.warn(f"this pack removes {', '.join(gone)}, which the last one had", Note, stacklevel=2)


def check_follows(last: Pack, pack: Pack, last_file: object) -> None:
    """For a pack that may have been drafted without `last`. Limits that are restored on purpose have a section too."""
    if pack.layout == last.layout and last.limits.keys() - pack.limits.keys():
        raise CancError(
            f"this pack would drop the limits in {last_file}; make it again with --after {last_file} to keep them, "
            "or with --limits and the artifact for the built-in ones"
        )
    note_removed(last, (named.name for named in pack.notes))
