"""canc from Python: learn a bus from a DataFrame, find attacks in another, and tabulate what was found.

Usage: python python_api.py FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl

import canc

folder = Path(sys.argv[1])

# Any table with a time, an ID and a payload will do. Here a simulated drive stands in for yours.
drive: pl.DataFrame = canc.simulate(seconds=30, seed=1).to_polars()
canc.write_log(canc.Frames.from_polars(drive), folder / "drive.parquet")

spec = folder / "car.canspec"
spec.write_text("""canspec 1
data { train = "drive.parquet" }
detector rules = profile()
cascade { rules: alert if broken }
""")
detector: canc.Artifact = canc.build(spec, target="x86-64", output=folder / "car")
print(f"{detector.cost.flash_bytes:,} bytes of flash and {detector.cost.ram_bytes:,} of RAM")

attacked: canc.Frames = canc.inject(canc.simulate(seconds=20, seed=2), ["flood", "spoof"])
result: canc.Result = detector.run(attacked.to_polars())

# One row a frame, with its true label and its verdict.
caught = (
    result.to_polars()
    .group_by("label")
    .agg(frames=pl.len(), alerted=(pl.col("verdict") != "normal").sum())
    .sort("label")
)
print(caught)

# One row an event.
print(result.events_to_polars().filter(kind="alarm").select("time_us", "id", "rule", "frames").head(3))

# The same results as objects, and as NumPy arrays.
print(f"First alarm: {result.alarms[0]}")
print(f"{np.count_nonzero(result.alerted):,} of {len(result.frames):,} frames alerted")
