"""Labels from the interval metadata that the ROAD layout keeps beside its logs."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from canc_runtime.errors import LogError
from canc_runtime.frames import NORMAL, SECOND, Frames
from canc_runtime.logs.places import read_if_there
from canc_runtime.logs.source import Source

_METADATA = "capture_metadata.json"
_ANY = "X"


def label_from_metadata(chunks: Iterator[Frames], source: Source) -> Iterator[Frames]:
    """An attack frame lies in the interval, has the injected ID and matches the injected payload."""
    path = source.path.with_name(_METADATA)
    content = read_if_there(path)
    try:
        entry = {} if content is None else json.loads(content).get(source.path.name.split(".")[0], {})
        if not entry.get("injection_interval"):
            return chunks
        start_us, end_us = (round(seconds * SECOND) for seconds in entry["injection_interval"])
        id = None if _ANY * 2 in entry["injection_id"].upper() else int(entry["injection_id"], 16)
        pattern = (entry.get("injection_data_str") or "").upper().ljust(16, _ANY)
        mask = np.frombuffer(bytes.fromhex("".join("0" if digit == _ANY else "F" for digit in pattern)), np.uint8)
        value = np.frombuffer(bytes.fromhex(pattern.replace(_ANY, "0")), np.uint8).reshape(8)
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError) as error:
        raise LogError(f"{path} does not describe {source.path.name} in the ROAD layout: {error!r}") from None
    name = "masquerade" if entry.get("modified") else "fuzz" if id is None else "spoof"
    source.note(f"attack frames are labelled `{name}` from {_METADATA}")

    def labelled() -> Iterator[Frames]:
        origin = None
        for frames in chunks:
            origin = frames.time_us[0] if origin is None else origin
            elapsed = frames.time_us - origin
            attack = (elapsed >= start_us) & (elapsed <= end_us) & ((frames.data[:, :8] & mask) == value).all(axis=1)
            attack &= id is None or frames.id == id
            own_labels = len(frames.classes) > 1
            yield frames if own_labels else replace(frames, label=attack.astype(np.uint8), classes=(NORMAL, name))

    return labelled()
