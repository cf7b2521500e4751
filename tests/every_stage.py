"""One small detector with every kind of stage, and traffic that reaches deep into each."""

from __future__ import annotations

import atexit
import functools
import shutil
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np

import canc
from canc.traffic.capture import Capture
from canc.traffic.simulator import simulate
from canc_runtime import Frames, write_log
from canc_runtime.artifact import Artifact
from canc_runtime.buses import BusMap
from canc_runtime.errors import Note
from canc_runtime.frames import FD, REMOTE, SECOND
from tests import test_protocols as protocols
from tests.test_plausibility import drive

SPEC = """canspec 1
data { train = "train.csv", validate = "validate.csv" }
generator attacks = inject([fuzz, spoof])

detector known = signatures("known.cansig", capacity = 16)
detector protocol = protocols(allow = [reads, service(session_control, 3)])
detector rules = profile()
detector physics = plausibility(rules)
detector trees = residuals(rules) |> xgboost(rounds = 3, depth = 3, augment = [attacks])
detector network = fields([gap, id, length, payload]) |> classify([dense(6), tanh], epochs = 1, augment = [attacks])
detector images = bits([gap, id, payload]) |> window(6, stride = 5)
  |> classify([flatten, dense(2), relu], epochs = 1, augment = [attacks])
detector sampled = signals(4) |> minmax() |> window(4) |> reconstruct([dense(3)], epochs = 1)

cascade {
  known: alert if broken
  protocol: alert if broken
  protocol: pass if clean
  rules: alert if broken
  physics: alert if broken
  trees: alert if score > 0.5
  network: alert if score > 0.5
  images: alert if score > 0.3
  sampled: alert if score > 0.5
}

message 0x150 { bus = body, multiplexer = field(byte = 0, bits = 2) }
mode workshop { waive = [diagnostic, missing], reason = "flashing", longest = 2 s }
"""

SIGNATURES = """cansig 1
signature "bare" { class = probe, id = 0x7AB }
signature "payload" { class = spoof, id = 0x100, payload = "?? FF" }
signature "far" { class = spoof, id = 0x3FD, payload = "FF ?? F?", offset = 61 }
signature "group" { class = probe, id = 0x00FEF100, id_mask = 0x03FFFF00, remote = true }
signature "rate" { class = flood, id = 0x140, more_than = 4, within = 10 ms }
signature "sequence" { class = probe, within = 1 s, sequence = [pattern(0x7E0, "03 22"), pattern(0x7E8, "?? FF")] }
"""


def normal_traffic(seconds: int, seed: int, chassis_seconds: int = 30) -> Frames:
    """A simulated car, a body bus with related signals, CAN FD and remote frames, and diagnostics and J1939."""
    times = np.arange(0, seconds * SECOND, SECOND // 10)
    wide = Frames.of(times, 0x3FD, np.pad(np.arange(12), (0, 52)), length=np.resize([64, 12], len(times)), flags=FD)
    requests = Frames.of(times[::5], 0x3FE, [0], length=2, flags=REMOTE)
    body = [replace(part, buses=("body",)) for part in (drive(seconds, seed), wide, requests)]
    return protocols.merged(
        replace(simulate(chassis_seconds, seed, ecus=2), buses=("chassis",)), *body, protocols.training()
    )


def eventful_traffic() -> Frames:
    """Normal traffic, and then attacks and whole diagnostic and J1939 sessions. Buses have the detector's numbers."""
    kinds = ["spoof", "replay", "plateau", "drift", "playback", "suppress"]
    sessions = [
        *protocols.CONNECTION,
        *protocols.broadcast(protocols.BRAKES, 3),
        protocols.claim(protocols.ENGINE, protocols.ENGINE_NAME),
    ]
    frames = protocols.merged(
        Capture("", normal_traffic(30, 3)).attacked(kinds, 3).frames,
        protocols.traffic(*protocols.READ_VIN * 100, gap=50 * protocols.MS),
        protocols.traffic(*sessions * 30, bus=protocols.TRUCK, gap=50 * protocols.MS),
    )
    return BusMap(sorted(frames.buses), {}).assign(frames)


@functools.cache
def built(target: str) -> Artifact:
    """Built once in a process, whichever tests ask for it."""
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    return build(folder, target)


def build(folder: Path, target: str) -> Artifact:
    write_log(normal_traffic(100, 1), folder / "train.csv")
    write_log(normal_traffic(15, 2, 15), folder / "validate.csv")
    (folder / "known.cansig").write_text(SIGNATURES)
    (folder / "every.canspec").write_text(SPEC)
    with warnings.catch_warnings(action="ignore", category=Note):
        return canc.build(folder / "every.canspec", target, folder / target)
