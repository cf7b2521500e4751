"""What Vector's two formats share: the flags and the length codes of FD frames."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from canc_runtime.frames import BIT_RATE_SWITCH, ERROR_PASSIVE, FD, REMOTE, Frames
from canc_runtime.logs.rows import DLC_BYTES

# Their bit for each of ours, in the flags field of ASC's CANFD line and of BLF's FD_64 object.
FD_CHANNEL_BITS = {REMOTE: 0x10, FD: 0x1000, BIT_RATE_SWITCH: 0x2000, ERROR_PASSIVE: 0x4000}


def length_codes(frames: Frames) -> NDArray[np.uint8]:
    return np.searchsorted(DLC_BYTES, frames.length).astype(np.uint8)
