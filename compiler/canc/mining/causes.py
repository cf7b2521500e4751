"""Why a suspect frame has no signature."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from canc.mining.payloads import forged_parts
from canc.mining.proposing import WELL_KNOWN_FRAMES, Caution, thinned
from canc.mining.reference import Message, Reference
from canc.payload.fields import Payloads
from canc_runtime.frames import ERROR, REMOTE, Frames

REASONS = {
    "replay": "each byte has a value that attack-free frames have too, as in a replay or in genuine frames that a "
    "timing rule blamed; only timing or context tells them apart",
    "near_normal": "the payloads are so near attack-free ones that another drive could well have them",
    "new_state": "the payloads are new, but move and keep time as genuine ones do, so they may be a state that the "
    "attack-free logs lack; if they are surely forged, pass --trust",
    "varied": "the frames have no part in common that attack-free traffic is far from, as in fuzzing",
    "few": "there are too few such frames to tell what they have in common",
    "unseen_id": "the attack-free logs have too few frames of this ID to tell forged from rare; if these are "
    "surely forged, pass --trust",
    "unseen_bus": "the attack-free logs have no traffic on this bus",
    "allowance": "a rate lets the first frames of each window pass",
    "no_data": "error and remote frames have no payload to match",
    "suppression": "frames went missing, and a signature can only match a frame that is there",
    "unlabelled": "it has no attack frame; if the attack removes frames, as suppression does, none can match it",
    "malformed": "no CAN controller on this detector's buses could have received these frames",
}
_NAMES = np.array(list(REASONS))


def causes_of(frames: Frames, reference: Reference, caution: Caution, flooded: Collection[int]) -> NDArray[np.str_]:
    """A key of `REASONS` for each frame. `flooded` are the streams on which a rate has matched."""
    streams, numbers, counts = np.unique(frames.stream, return_inverse=True, return_counts=True)
    causes = np.full(len(frames), "few", _NAMES.dtype)
    scattered = np.count_nonzero(counts < caution.min_frames) > caution.min_frames
    if scattered:
        causes[:] = "varied"
    repeated = counts[numbers] >= caution.min_frames
    causes[repeated] = "varied" if caution.trust or scattered else "unseen_id"
    for number in np.flatnonzero(np.isin(streams, np.array(list(reference.messages), np.uint64))):
        message, rows = reference.messages[int(streams[number])], np.flatnonzero(numbers == number)
        seen, distance = _compared(frames.data[rows], frames.length[rows], message)
        if seen.mean() > 0.5:
            causes[rows] = "replay"
        elif message.frames < WELL_KNOWN_FRAMES and not caution.trust:
            continue
        elif not caution.trust and _has_forged_part(frames[thinned(rows)], message, caution):
            causes[rows] = "new_state"
        else:
            far = "varied" if scattered or len(rows) >= caution.min_frames else "few"
            causes[rows] = far if np.median(distance) >= caution.margin else "near_normal"
    causes[frames.flags & (ERROR | REMOTE) != 0] = "no_data"
    causes[np.isin(frames.stream, np.array(list(flooded), np.uint64))] = "allowance"
    causes[~np.isin(frames.bus, list(reference.peaks))] = "unseen_bus"
    return causes


def _has_forged_part(frames: Frames, message: Message, caution: Caution) -> bool:
    return any(forged_parts(frames.data[:, : frames.length.min()], message, caution.margin, caution.min_frames))


def _compared(
    data: Payloads, lengths: NDArray[np.uint8], message: Message
) -> tuple[NDArray[np.bool_], NDArray[np.int64]]:
    """Whether each frame has only values that the message has had, and its distance from them."""
    seen, distance = np.isin(lengths, list(message.lengths)), np.zeros(len(data), np.int64)
    for byte in range(min(data.shape[1], len(message.seen))):
        seen &= message.seen[byte, data[:, byte]] | (lengths <= byte)
        distance += message.novelty(byte, 0xFF)[data[:, byte]] * (lengths > byte)
    return seen, distance
