import gc
import os
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from canc.cli import main

ROOT = Path(__file__).parent.parent

# The workers already fill the cores, so a library's idle threads must not spin. Most objects last to the end.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
gc.set_threshold(200_000)
# A shell's background job ignores Ctrl-C, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory, request):
    """Empty at the start of a run, and shared by its workers."""
    run = tmp_path_factory.getbasetemp()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str((run.parent if hasattr(request.config, "workerinput") else run) / "cache"))
        patch.setenv("XDG_DATA_HOME", str(run / "data"))
        yield


@pytest.fixture(scope="session")
def shared():
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        pytest.skip("needs the real captures in ../shared")
    return folder


@dataclass
class Finished:
    status: int
    out: str
    err: str


@pytest.fixture
def command(capsys):
    """Runs `canc` in this process, which saves importing the libraries for every call."""

    def run(*arguments, status=0):
        capsys.readouterr()
        finished = Finished(main([str(argument) for argument in arguments]), *capsys.readouterr())
        assert finished.status == status, finished.err
        return finished

    return run


@pytest.fixture
def write_spec(tmp_path):
    def write(body, name="test.canspec"):
        path = tmp_path / name
        path.write_text(f"canspec 1\n{body}\n", encoding="utf-8")
        return path

    return write


@pytest.fixture
def start_command():
    """Starts the installed `canc` in a process of its own."""

    def start(*arguments):
        program = Path(sys.executable).with_name("canc")
        return subprocess.Popen([program, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    return start
