"""Work spread over processes and over a real Dask cluster on loopback, and logs behind URLs."""

import base64
import json
import os
import re
import runpy
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
import warnings
import zipfile
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

import canc
from canc.evaluate.scorecard import Scorecard
from canc.spreading import cluster as clusters
from canc.spreading import machine
from canc.spreading.workers import Effort, Workers
from canc.traffic.capture import Capture
from canc.traffic.simulator import simulate
from canc_runtime.logs.places import Url

USER, SECRET = "driver", "s3cr3t"


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """A detector, and a folder of three good logs and a bad one."""
    folder = tmp_path_factory.mktemp("fleet")
    logs = folder / "logs"
    for seed, name in enumerate(("a.csv", "c.parquet", "later/d.log.gz"), 1):
        drive = Capture(name, simulate(8, seed, ecus=1))
        canc.write_log((drive.attacked(["fuzz"], seed) if seed < 3 else drive).frames, logs / name)
    (logs / "b.log").write_text("not a log\n")
    (logs / "README.md").write_text("Three drives.\n")
    spec = folder / "car.canspec"
    spec.write_text("canspec 1\ndata { train = simulate(8 s, ecus = 1) }\ndetector rules = profile()\n")
    with warnings.catch_warnings(action="ignore"):
        canc.build(spec, "x86-64", folder / "artifact")
    return SimpleNamespace(logs=logs, artifact=folder / "artifact")


@pytest.fixture
def server(fleet):
    """Serves the logs to those with the password. `on_download` is called first, with the file's name."""
    served = SimpleNamespace(on_download=lambda name: None)

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            if self.headers["Authorization"] != "Basic " + base64.b64encode(f"{USER}:{SECRET}".encode()).decode():
                return self.send_error(401)
            served.on_download(Path(self.path).name)
            return super().do_GET()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=fleet.logs)) as http:
        http.handle_error = lambda *_: None  # a client that was killed
        threading.Thread(target=http.serve_forever, args=[0.02]).start()
        served.shown = f"http://127.0.0.1:{http.server_port}"
        served.url = served.shown.replace("//", f"//{USER}:{SECRET}@")
        yield served
        http.shutdown()


@contextmanager
def dask(*arguments, folder):
    program = [Path(sys.executable).with_name("dask"), *arguments, "--host", "127.0.0.1"]
    local = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with subprocess.Popen([*program, *local], cwd=folder, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def eventually(condition):
    end = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < end
        time.sleep(0.05)
    return found


def workers_of(process):
    return [child for child in psutil.Process(process).children() if "canc.spreading.worker" in child.cmdline()]


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_merged_summaries_equal_one_scorecard_over_all_logs(fleet):
    artifact, paths = canc.load(fleet.artifact), [fleet.logs / "a.csv", fleet.logs / "c.parquet"]
    card = Scorecard(artifact.manifest["stages"])
    for path in paths:
        result = artifact.run(path)
        card.add(Capture(str(path), result.frames), result)
    evaluation = canc.eval(artifact, paths)
    assert json.dumps(evaluation.to_json()["detector"]) == json.dumps(card.to_json())
    assert evaluation.to_polars().select("class", "frames").rows() == [("fuzz", card.detection.frames["fuzz"])]


def test_a_folder_of_logs_may_hold_what_canc_wrote(fleet, tmp_path, command):
    shutil.copytree(fleet.artifact, tmp_path / "build/car")
    shutil.copy(fleet.logs / "a.csv", tmp_path)
    command("keygen", tmp_path / "fleet")
    report = json.loads(command("eval", fleet.artifact, tmp_path, "--json").out)
    assert [Path(log["name"]).name for log in report["logs"]] == ["a.csv"]


def test_a_bad_log_loses_nothing_else_and_workers_change_nothing(fleet, command):
    serial = command("eval", fleet.artifact, fleet.logs, "--json", "--jobs", 1, status=2)
    assert command("eval", fleet.artifact, fleet.logs, "--json", "--jobs", 2, status=2) == serial
    assert not workers_of(os.getpid())
    report = json.loads(serial.out)
    assert [Path(log["name"]).name for log in report["logs"]] == ["a.csv", "c.parquet", "d.log.gz"]
    assert [failure["name"] for failure in report["failed"]] == [str(fleet.logs / "b.log")]
    for said in ("left out 1 file by name, such as README.md", "d.log.gz has no attack labels", "1 of 4 logs failed"):
        assert said in serial.err
    for arguments in (("eval", fleet.artifact), ("inspect",)):
        assert "INCOMPLETE: this covers 3 of 4 logs" in command(*arguments, fleet.logs, status=2).out
    with pytest.raises(canc.PartialError) as raised:
        canc.inspect(fleet.logs / "*.[cl]*")
    assert raised.value.result.to_polars()["log"].unique().to_list() == [str(fleet.logs / "a.csv")]
    assert "all 2 logs failed" in command("inspect", fleet.logs / "b.log", "missing.log", status=2).err
    assert "there is no log at" in command("inspect", fleet.logs / "*.blf", status=2).err


def test_an_item_that_kills_its_worker_is_redone_once_and_then_fails_alone(tmp_path):
    """The script has no guard on `__main__`, and its workers must not run it again."""
    (tmp_path / "fragile.py").write_text(
        "import os, pathlib, signal\n"
        "def work(name, progress):\n"
        "    if name == 'always' or (name == 'once' and not os.path.exists(name)):\n"
        "        pathlib.Path(name).touch()\n"
        "        os.kill(os.getpid(), signal.SIGKILL)\n"
        "    return name, os.environ['POLARS_MAX_THREADS']\n"
    )
    (tmp_path / "script.py").write_text(
        "import fragile\n"
        "from canc.spreading.workers import Effort, Workers\n"
        "print('started')\n"
        "with Workers(fragile.work, 64, None, 0) as workers:\n"
        "    for outcome in workers.map(['always', 'once', 'never'], [Effort(1, 1)] * 3, print):\n"
        "        print(outcome.value or outcome.error)\n"
    )
    printed = subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, text=True).splitlines()
    threads = os.environ.get("POLARS_MAX_THREADS", str(max(1, machine.cores() // 3)))
    died = "its worker process died twice (Killed, as when memory runs out)"
    assert printed == ["started", died, str(("once", threads)), str(("never", threads))]


@pytest.mark.parametrize(
    ("seconds", "memory", "count"),
    [([0.1] * 9, 1, 0), ([100, 1], 1, 0), ([9] * 9, 1, 4), ([9] * 9, 300, 2), ([9] * 9, 900, 1)],
)
def test_by_default_workers_start_only_if_they_pay_and_fit(monkeypatch, seconds, memory, count):
    monkeypatch.setattr(machine, "cores", lambda: 4)
    monkeypatch.setattr(machine, "_free_memory", lambda: 1000)
    assert Workers(print, None, None, 3)._local_count([Effort(each, memory) for each in seconds], 1) == count


def test_ctrl_c_leaves_no_process_and_no_file(server, start_command, tmp_path, monkeypatch):
    asked, release = threading.Event(), threading.Event()
    server.on_download = lambda _: (asked.set(), release.wait(60))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with start_command("inspect", f"{server.url}/a.csv", f"{server.url}/c.parquet", "--jobs", "2") as process:
        assert asked.wait(60)
        workers = workers_of(process.pid)
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=20) == ("", "interrupted\n")
    release.set()
    assert workers
    assert all(map(is_gone, workers))
    assert not list(tmp_path.iterdir())


def test_urls_read_as_files_do_and_show_no_credentials(fleet, server, command, tmp_path):
    archive = shutil.make_archive(tmp_path / "logs", "zip", fleet.logs)
    local = command("inspect", fleet.logs, "--json", status=2).out
    for url, shown in ((f"{server.url}/", server.shown + "/{}"), (f"zip://::{archive}", "zip://{}::" + archive)):
        expected = re.sub(rf"{fleet.logs}/([\w./]+)", lambda match, shown=shown: shown.format(match[1]), local)
        finished = command("inspect", url, "--json", status=2)
        assert finished.out == expected
        assert SECRET not in finished.err
    assert [log.path for log in canc.inspect(f"{server.url}/*.csv").logs] == [f"{server.shown}/a.csv"]
    refused = f"{server.url.replace(SECRET, SECRET * 2)}/a.csv"
    finished = command("inspect", f"{server.url}/a.csv?token={SECRET}", refused, f"{server.url}/no.log", status=2)
    assert "a.csv: the server answered 401" in finished.out
    assert "no.log: there is no such file" in finished.out
    assert SECRET not in finished.out + finished.err


def test_road_labels_are_found_beside_a_log_in_an_archive(tmp_path):
    entry = {"injection_interval": [0, 9], "injection_id": "0x100", "injection_data_str": "01"}
    with zipfile.ZipFile(tmp_path / "road.zip", "w") as archive:
        archive.writestr("attacks/a.log", "(1.0) can0 100#00\n(2.0) can0 100#01\n")
        archive.writestr("attacks/capture_metadata.json", json.dumps({"a": entry}))
    with pytest.warns(canc.Note, match="labelled `spoof`"):
        assert canc.read_log(f"zip://attacks/a.log::{tmp_path}/road.zip").label.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("s3://KEY:se/cr@t@bucket/a.log", "s3://bucket/a.log"),
        ("https://TOKEN@host.invalid:8443/a@b.log?X-Signature=a/b&c=d", "https://host.invalid:8443/a@b.log"),
        ("zip://a?.log::sftp://me:secret@host.invalid/x.zip", "zip://a?.log::sftp://host.invalid/x.zip"),
        ("https://host.invalid/a.log?SECRET", "https://host.invalid/a.log"),
    ],
)
def test_credentials_are_left_out_of_a_urls_name(address, shown):
    assert str(Url(address)) == shown


def test_a_cluster_gives_the_serial_results_though_it_loses_a_worker(fleet, server, command, tmp_path, monkeypatch):
    monkeypatch.setattr(clusters, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        absent = command("inspect", fleet.logs, "--scheduler", f"127.0.0.1:{unused.getsockname()[1]}", status=2)
    assert "no Dask scheduler answers at tcp://127.0.0.1" in absent.err
    monkeypatch.undo()

    arguments, file = ("eval", fleet.artifact, f"{server.url}/", "--json"), tmp_path / "scheduler.json"
    serial = command(*arguments, status=2)
    with dask("scheduler", "--port", "0", "--scheduler-file", file, folder=tmp_path):
        address = json.loads(eventually(lambda: file.exists() and file.read_text()))["address"]
        arguments += ("--scheduler", address)
        monkeypatch.setattr(clusters, "_FIRST_WORKER_SECONDS", 0.1)
        assert "has no workers" in command(*arguments, status=2).err
        monkeypatch.undo()

        start = partial(dask, "worker", address, "--nthreads", "1", "--no-nanny", folder=tmp_path)
        with start() as first, start() as second:
            with clusters.distributed.Client(address, set_as_default=False) as client:
                client.wait_for_workers(2, 60)
            monkeypatch.setattr(clusters, "version", lambda _: "0.0.1")
            assert "and this is 0.0.1" in command(*arguments, status=2).err
            monkeypatch.undo()

            orphans = []

            def kill_the_worker_that_asks(name):
                if name == "a.csv" and not orphans:
                    for worker in (first, second):
                        if children := workers_of(worker.pid):
                            orphans.extend(children)
                            return worker.kill()
                return None

            server.on_download = kill_the_worker_that_asks
            assert command(*arguments, "--jobs", 1, status=2) == serial
            (survivor,) = (worker for worker in (first, second) if worker.poll() is None)
            assert not workers_of(survivor.pid)
            eventually(lambda: all(map(is_gone, orphans)))


FORMULA = """
import sys, types

def build(spec, *_, **__):
    trees = spec.declared["trees"].steps[-1]
    validation = {"count": 9, "macro_f1": 1 / (1 + abs(trees.rounds - 40) + abs(trees.depth - 3))}
    return types.SimpleNamespace(manifest={"kind": "model", "validation": validation, "cost": {}})

if __name__ == "sitecustomize":
    sys.modules["canc.building"] = sys.modules[__name__]
"""


def test_a_search_is_the_same_in_workers_and_they_must_have_its_data(write_spec, tmp_path, monkeypatch):
    """A formula stands for the build, here and in the workers. benchmarks/scale.py compares real builds."""
    (tmp_path / "sitecustomize.py").write_text(FORMULA)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("canc.tuning.bench.build", runpy.run_path(tmp_path / "sitecustomize.py")["build"])
    table = tmp_path / "flows.csv"
    table.write_text("a,label\n1,normal\n")
    spec = write_spec(
        'data { train = table("flows.csv") }\ndetector trees = columns() |> xgboost(range(1, 99), range(1, 6))'
    )
    serial = canc.tune(spec, trials=15, jobs=1, study=tmp_path / "serial.study")
    canc.tune(spec, trials=10, jobs=1, force=True)  # it ends in the middle of a round
    spread = canc.tune(spec, trials=15, jobs=2)
    assert (spread.resumed, spread.trials) == (10, serial.trials)
    assert len({trial.score for trial in spread.trials}) > 9

    with pytest.raises(canc.CancError, match="a worker has other data"):
        canc.tune(spec, trials=17, batch=9, jobs=2, on_trial=lambda _: _edit_unnoticed(table))


def _edit_unnoticed(table):
    stamp = table.stat()
    table.write_text(table.read_text().replace("1", "2"))
    os.utime(table, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))


def test_a_time_whose_comma_is_unclear_is_refused(tmp_path):
    log = tmp_path / "a.csv"
    log.write_text('time (ms),id,data\n"1,900",1A0,00\n"2,100",1A0,00\n')
    with pytest.raises(canc.CancError, match="the comma in the time '1,900' could mark thousands or decimals"):
        canc.read_log(log)
    log.write_text("time (ms);id;data\n1,900;1A0;00\n2,100;1A0;00\n")
    assert canc.read_log(log).time_us.tolist() == [1900, 2100]
