"""From one vehicle's alarm to another's signature, with real processes on loopback.

The captures are from ROAD, by Verma et al. (Oak Ridge National Laboratory).
"""

from __future__ import annotations

import argparse
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

CANC = Path(sys.executable).with_name("canc")
NORMAL = "road/train/correlated_signal_2.csv.gz"  # only its normal frames count
AT_A = "road/test/correlated_signal_3.csv.gz"
AT_B = "road/test/correlated_signal_3_masquerade.csv.gz"  # the same attack, with the real frames removed
MOST_LINES = 24


class DemoError(Exception):
    pass


@dataclass(frozen=True)
class Outcome:
    """The stage behind each alarm, in four runs."""

    a: list[str]
    b_before: list[str]
    b_after: list[str]
    emulated: list[str]


class Shell:
    """Runs `canc` in a folder, and shows each command and what it says."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def run(self, command: str, answer: str = "") -> str:
        print(f"$ {f'echo {answer} | ' if answer else ''}canc {command}", flush=True)
        arguments = [CANC, *shlex.split(command)]
        done = subprocess.run(arguments, cwd=self.folder, input=answer, capture_output=True, text=True)
        lines = done.stdout.splitlines()
        if len(lines) > MOST_LINES:
            lines[MOST_LINES:] = [f"({len(lines) - MOST_LINES} more lines)"]
        print(*(f"  {line}" for line in lines + done.stderr.splitlines()), sep="\n", flush=True)
        if done.returncode:
            raise DemoError(f"`canc {command}` ended with status {done.returncode}")
        return done.stdout

    def alarms(self, command: str) -> list[str]:
        lines = self.run(command).splitlines()
        return [line.partition("(")[2].partition(":")[0] for line in lines if " ALARM " in line]

    @contextmanager
    def server(self) -> Iterator[str]:
        arguments = ["fleet", "serve", "--port", "0"]
        print(f"$ canc {shlex.join(arguments)} &", flush=True)
        with subprocess.Popen([CANC, *arguments], cwd=self.folder, stdout=subprocess.PIPE, text=True) as process:
            try:
                line = process.stdout.readline() if process.stdout else ""
                if not line.startswith("serving on "):
                    raise DemoError("the server did not start")
                print(f"  {line}", end="", flush=True)
                yield line.split()[-1]
            finally:
                process.terminate()


def whole_loop(road: Path, folder: Path) -> Outcome:
    for name in (NORMAL, AT_A, AT_B):
        if not (capture := road / name.removeprefix("road/")).is_file():
            raise DemoError(f"{capture} is missing; docs/terminals.md says what the ROAD folder must hold")
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()):
        raise DemoError(f"{folder} is not empty; name a new folder")
    (folder / "road").symlink_to(road.resolve())
    shutil.copy(Path(__file__).with_name("car.canspec"), folder)
    shell = Shell(folder)

    heading("Make the fleet's key, and a detector that trusts it")
    shell.run("keygen fleet")
    shell.run("build car.canspec --target x86-64 -o host --quiet")
    shell.run("build car.canspec --target cortex-m7 -o m7 --quiet")

    heading("Start the server, and enrol two terminals")
    with shell.server() as url:
        shell.run(f"fleet enrol a b --variant road-car --url {url}")

        heading("B has no signature yet")
        b_before = shell.alarms(f"run host {AT_B}")

        heading("A's model finds the spoof, and reports it")
        a = shell.alarms(f"run host {AT_A} --fleet {url} --token a.token --state a --wait 60")

        heading("An operator mines a signature from A's reports, approves it and signs it")
        mined = shell.run(f"fleet mine host --normal {NORMAL} --url {url}")
        numbers = [line.split()[0][1:] for line in mined.splitlines() if line.startswith("#")]
        if not numbers:
            raise DemoError("no signature was mined")
        shell.run(f"fleet approve {' '.join(numbers)} --url {url}")
        shell.run(f"fleet sign host --key fleet.key --normal {NORMAL} --archive releases --url {url}", answer="y")

        heading("B takes the release, and catches the attack at its signature stage")
        b_after = shell.alarms(f"run host {AT_B} --fleet {url} --token b.token --state b --wait 60 --verdicts b.csv")
        shell.run(f"fleet list terminals --url {url}")

    heading("The same pack loads in the emulated Cortex-M7")
    packs = [path.relative_to(folder) for path in folder.glob("b/loaded-*.pack")]
    if not packs:
        raise DemoError("B loaded no pack")
    emulated = shell.alarms(f"run m7 {AT_B} --pack {packs[0]} --verdicts m7.csv")
    if (folder / "b.csv").read_bytes() != (folder / "m7.csv").read_bytes():
        raise DemoError("the Cortex-M7's verdicts differ from B's")
    if "model" not in a or "known" in b_before or "known" not in b_after:
        raise DemoError("the alarms did not come from the stages that they should")
    heading(
        f"A's model raised {a.count('model')} alarms. B's signature stage raised {b_before.count('known')} before the "
        f"release and {b_after.count('known')} after it. The Cortex-M7 gave every frame the same verdict as B."
    )
    return Outcome(a, b_before, b_after, emulated)


def heading(text: str) -> None:
    print(f"\n# {text}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("road", type=Path, help="the folder of ROAD's captures, with train/ and test/")
    parser.add_argument("--output", "-o", type=Path, metavar="DIR", help="keep the files here; it must be new")
    options = parser.parse_args()
    try:
        with tempfile.TemporaryDirectory(prefix="canc-fleet-demo-") as scratch:
            whole_loop(options.road, options.output or Path(scratch))
    except (DemoError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
