"""Setting `auto` thresholds from the compiled detector's scores on validation data."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from canc.detector import Detector
from canc.evaluate.detection import counted
from canc.evaluate.timeline import Timeline
from canc.package.host import HostDetector
from canc.traffic.capture import Capture
from canc_runtime.frames import SECOND


def calibrate(detector: Detector, validation: list[Capture], false_alarms_per_hour: float) -> Detector:
    """The `auto` lines share what is left of the budget after the lines before them. A threshold never falls."""
    cascade = list(detector.cascade)
    automatic = [number for number, line in enumerate(cascade) if line.auto]
    timelines = [Timeline(capture) for capture in validation] if automatic else []
    budget = false_alarms_per_hour * sum(timeline.quiet_us for timeline in timelines) / (3600 * SECOND)
    for done, number in enumerate(automatic):
        line = cascade[number]
        earlier = replace(detector, cascade=cascade[:number])
        # A line that alerts on everything marks the frames that reach it, and gives their scores.
        probe = replace(earlier, cascade=[*earlier.cascade, replace(line, threshold=-1.0)])
        without_line, with_line = HostDetector(earlier), HostDetector(probe)
        peaks, spent = [0.0], 0
        for capture, timeline in zip(validation, timelines, strict=True):
            before, after = (counted(capture, host.run(capture.frames)) for host in (without_line, with_line))
            spent += timeline.false_alarms(before)
            times = capture.frames.time_us
            if detector.models[line.stage].window:
                own = after.windows[after.windows["stage"] == detector.stages.index(line.stage)]
                peaks += timeline.quiet_peaks(own["score"], own["time_us"], times[own["first"]]).tolist()
            else:
                reached = after.alerted & (after.stage == detector.stages.index(line.stage))
                peaks += timeline.quiet_peaks(np.where(reached, after.score, 0), times).tolist()
        allowed = max(0, math.floor((budget - spent) / (len(automatic) - done)))
        peaks.sort(reverse=True)
        # With no false alarm to spend, the data cannot place the threshold: go halfway from the highest score to 1.
        threshold = peaks[min(allowed, len(peaks) - 1)] if allowed else (peaks[0] + 1) / 2
        cascade[number] = replace(line, threshold=max(float(np.float32(threshold)), line.threshold or 0))
    return replace(detector, cascade=cascade)
