"""From one log of a user's to training data and a test with attacks: `canc convert` in parts, and `canc inject`."""

from dataclasses import replace

import numpy as np
import pytest

import canc
from canc.traffic.simulator import simulate
from canc_runtime import read_log, write_log
from canc_runtime.frames import SECOND


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    frames, path = simulate(15, seed=1), tmp_path_factory.mktemp("own") / "drive.log"
    bus = (frames.id % 2).astype(np.uint8)
    write_log(replace(frames, time_us=frames.time_us + 1_000 * SECOND, bus=bus, buses=("even", "odd")), path)
    return path


def test_the_parts_of_a_log_make_up_the_whole(log, tmp_path, command):
    command("convert", log, tmp_path / "a.log", "--until", 5)
    command("convert", log, tmp_path / "b.log", "--from", 5)
    assert (tmp_path / "a.log").read_text() + (tmp_path / "b.log").read_text() == log.read_text()
    assert 4.9 * SECOND < read_log(tmp_path / "a.log").duration_us < 5 * SECOND


def test_one_channel_can_be_taken_out(log, tmp_path, command):
    command("convert", log, tmp_path / "odd.log", "--only-channel", "odd")
    canc.convert(log, tmp_path / "same.log", only_channels="odd")
    assert (tmp_path / "same.log").read_bytes() == (tmp_path / "odd.log").read_bytes()
    expected = [line for line in log.read_text().splitlines() if " odd " in line]
    assert (tmp_path / "odd.log").read_text().splitlines() == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--from", 5, "--until", 5], "must be less than"),
        (["--from", "nan"], "must be less than"),
        (["--from", 1005], "the log runs from 0 to 14.9"),
        (["--only-channel", "odd", "--only-channel", "can9"], "no channel can9; it has even, odd"),
    ],
)
def test_a_part_that_is_not_there_writes_nothing(log, tmp_path, command, options, message):
    assert message in command("convert", log, tmp_path / "part.log", *options, status=2).err
    assert not list(tmp_path.glob("*part.log*"))


def test_attacks_are_added_to_the_logs_own_frames(log, tmp_path, command):
    printed = command("inject", log, "-o", tmp_path / "attacked.csv").out
    original, attacked = read_log(log), read_log(tmp_path / "attacked.csv")
    assert set(attacked.classes) == {"normal", "flood", "spoof"}
    assert np.array_equal(attacked.time_us[~attacked.is_attack], original.time_us)
    victim = attacked[attacked.label == attacked.classes.index("spoof")]
    assert f" on {victim.buses[victim.bus[0]]} {victim.id[0]:03X}" in printed


def test_inject_keeps_its_input(log, command):
    before = log.read_bytes()
    command("inject", log, "-o", log, status=2)
    assert log.read_bytes() == before


def test_init_takes_a_folder_of_logs(log, tmp_path, command):
    assert "is a folder; name the file" in command("init", log, "-o", tmp_path, status=2).err
    command("init", log.parent, "-o", tmp_path / "car.canspec")
    assert f'drive.log",  # {len(read_log(log)):,} frames' in (tmp_path / "car.canspec").read_text()


def test_a_log_in_place_of_a_spec_gets_one_line(log, command):
    (line,) = command("build", log, status=2).err.splitlines()
    assert "`canc init LOG` writes one" in line


def test_a_file_that_cannot_be_made_is_called_by_its_own_name(log, command):
    assert command("convert", log, "/proc/out.log", status=2).err.startswith("error: /proc/out.log: ")


def test_a_dataframe_can_be_written_as_a_log(log, tmp_path):
    write_log(read_log(log).to_polars(), tmp_path / "same.log")
    assert (tmp_path / "same.log").read_text() == log.read_text()


@pytest.mark.parametrize(
    ("budgeted", "given", "noted"), [("cortex-m7", [], 1), ("cortex-m7", ["-t", "x86-64"], 0), ("x86-64", [], 0)]
)
def test_a_budget_that_the_default_target_skips_is_pointed_out(write_spec, command, budgeted, given, noted):
    spec = write_spec(
        f"data {{ train = simulate(5 s) }}\ndetector rules = profile()\ntarget {budgeted} {{ flash = 1 MiB }}"
    )
    for finished in (command("build", spec, "--stop-at", "check", *given), command("test", spec, *given, status=1)):
        assert finished.err.count("budget for cortex-m7 is not checked") == noted
