"""A pack's counter. By default it is the Unix time, so that signers who share no file still count upwards."""

from __future__ import annotations

import time

from canc_runtime.errors import CancError
from canc_runtime.packs import Endorsement, Rank

_MOST_AHEAD = 24 * 3600


def next_counter(signer: Endorsement, wanted: int | None, last: Rank | None) -> int:
    now, least = int(time.time()), 1
    if last and (signer.root, signer.epoch) < (last.root, last.epoch):
        raise CancError(
            f"the last pack was signed under root {last.root} in epoch {last.epoch}, which retired this key "
            f"(root {signer.root}, epoch {signer.epoch}); sign with the newer key"
        )
    if last and (signer.root, signer.epoch) == (last.root, last.epoch):
        least = last.counter + 1
    counter = max(now, least) if wanted is None else wanted
    if counter < least:
        raise CancError(f"a device would refuse the counter {counter}; it must be at least {least}")
    if counter > now + _MOST_AHEAD:
        remedy = "check the clock, or start a new epoch" if counter == least else "choose a lower one"
        raise CancError(
            f"the counter {counter} is over a day ahead of the Unix time ({now}), and would shut out later packs; "
            f"{remedy}"
        )
    return counter
