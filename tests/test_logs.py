"""candump, CSV and Parquet, the research layouts, and the account of lines that all text formats share."""

import gzip
import json
import re

import can
import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import canc_runtime
from canc_runtime import Frames
from canc_runtime.errors import LogError
from canc_runtime.frames import BIT_RATE_SWITCH, ERROR, EXTENDED, FD, REMOTE
from canc_runtime.logs import source
from tests.logs import every_sort_of_frame, read_with_notes, rows

EPOCH = 1_700_000_000_000_000
CLEAN = "time,id,data,label\n0.010000,1A0,11223344,normal\n0.020500,18FEF100,0A,spoof\n0.030000,050,,normal\n"
CLEAN_ROWS = [
    (10_000, 0x1A0, "11223344", 0, "normal"),
    (20_500, 0x18FEF100, "0a", EXTENDED, "spoof"),
    (30_000, 0x50, "", 0, "normal"),
]
CANDUMP = "(1.000000) can0 123#1122\n(1.010000) can0 124#33\n(1.020000) can0 123#4455\n"


@pytest.fixture
def saved(tmp_path):
    def save(content, name="log"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    ("name", "expected", "note"),
    [
        (
            "candump_basic.log",
            [
                (EPOCH, 0x123, "1122", 0),
                (EPOCH + 10_000, 0x12345678, "", REMOTE | EXTENDED),
                (EPOCH + 20_000, 0x123, "112233445566778899aabbcc", FD | BIT_RATE_SWITCH),
            ],
            None,
        ),
        (
            "candump_errorframes.log",
            [
                (EPOCH, 4, "0004" + "00" * 6, ERROR),
                (EPOCH + 10_000, 0x40, "00" * 8, ERROR),
                (EPOCH + 20_000, 0x80, "00" * 8, ERROR),
            ],
            None,
        ),
        ("candump_truncated.log", [(EPOCH, 0x123, "11", 0)], ":2: the log is cut off"),
        ("candump_dropcount.log", [(EPOCH, 0x123, "11", 0), (EPOCH + 10_000, 0x123, "12", 0)], ":2: the logger lost"),
        ("candump_len8_dlc.log", [(EPOCH, 0x123, "1122334455667788", 0)], None),
        ("candump_plain.log", [(EPOCH, 0x123, "112233", 0), (EPOCH + 10_000, 0x12345678, "", REMOTE | EXTENDED)], None),
        (
            "two_buses.log",
            [(5_000_000, 0x100, "01", 0), (4_999_000, 0x100, "02", 0), (5_010_000, 0x100, "03", EXTENDED)],
            None,
        ),
        ("cabana.csv", [(10_000, 0x1A0, "11223344", 0), (20_000, 0x1A0, "11223345", 0)], None),
        ("semicolons.csv", [(10_000, 0x1A0, "112233", 0), (20_000, 0x1A0, "112234", 0)], None),
        (
            "car_hacking.csv",
            [(10_000_000, 0x316, "052168092121006f", 0), (10_000_200, 0x5F0, "0100", 0), (10_000_400, 0, "00" * 8, 0)],
            None,
        ),
        ("car_hacking_normal.txt", [(10_000_000, 0x350, "052884666d0000a2", 0), (10_000_200, 0x5F0, "0100", 0)], None),
        (
            "syncan.csv",
            [(2_000_500, 5, "40008000", 0), (2_001_500, 8, "bfff", 0), (2_015_500, 5, "40008000", 0)],
            "decoded signals",
        ),
    ],
)
def test_the_known_cases(shared, name, expected, note):
    frames, notes = read_with_notes(shared / "formats/cases" / name)
    assert rows(frames, "flags") == expected
    assert [note in text for text in notes] == ([True] if note else [])
    last_is_an_attack = name in ("semicolons.csv", "car_hacking.csv", "syncan.csv")
    assert frames.is_attack.tolist() == [False] * (len(frames) - 1) + [last_is_an_attack]


def by_python_can(path):
    return [
        (round(m.timestamp * 1e6), m.arbitration_id, m.data.hex(), EXTENDED * m.is_extended_id, m.channel)
        for m in can.LogReader(path)
    ]


def smallest_of_each_vehicle(shared, pattern):
    logs = (sorted(folder.rglob(pattern), key=lambda path: path.stat().st_size) for folder in shared.glob("vehicles/*"))
    return [paths[0] for paths in logs if paths]


def test_real_candump_logs_read_as_python_can_reads_them(shared):
    for path in [*smallest_of_each_vehicle(shared, "*.log.gz"), shared / "formats/savvycan/candump.log"]:
        assert rows(canc_runtime.read_log(path), "flags", "bus") == by_python_can(path), path


def test_real_csv_logs_read_as_plain_python_reads_them(shared):
    for path in [*smallest_of_each_vehicle(shared, "*.csv.gz"), shared / "formats/savvycan/GVRET_Log.csv"]:
        text = gzip.decompress(path.read_bytes()).decode() if path.suffix == ".gz" else path.read_text()
        header, *cells = (line.split(",") for line in text.splitlines())
        if header[0] == "time":
            expected = [(int(t.replace(".", "")), int(id, 16), data.lower(), label) for t, id, data, label in cells]
        else:
            expected = [(int(c[0]), int(c[1], 16), "".join(c[5 : 5 + int(c[4])]).lower(), f"can{c[3]}") for c in cells]
        assert rows(canc_runtime.read_log(path), "label" if header[0] == "time" else "bus") == expected, path


@pytest.mark.parametrize("ending", [".log", ".log.gz", ".csv", ".csv.gz", ".parquet"])
def test_a_round_trip_keeps_everything(tmp_path, command, ending):
    frames = every_sort_of_frame(3000)
    canc_runtime.write_log(frames, tmp_path / "first.parquet")
    printed = command("convert", tmp_path / "first.parquet", tmp_path / f"second{ending}")
    (tmp_path / f"second{ending}").rename(tmp_path / "no_ending")
    kept = ("flags", "length", "bus") + ("label",) * (".log" not in ending)
    assert rows(canc_runtime.read_log(tmp_path / "no_ending"), *kept) == rows(frames, *kept)
    assert ("cannot hold the labels" in printed.err) == (".log" in ending)


def test_python_can_reads_our_candump_and_we_read_its_csv(tmp_path):
    frames = every_sort_of_frame(500)
    frames = frames[(frames.flags & (ERROR | REMOTE)) == 0]
    canc_runtime.write_log(frames, tmp_path / "a.log")
    assert [row[:3] for row in by_python_can(tmp_path / "a.log")] == rows(frames)
    with can.CSVWriter(tmp_path / "a.csv") as writer:
        for message in can.LogReader(tmp_path / "a.log"):
            writer(message)
    again = canc_runtime.read_log(tmp_path / "a.csv")
    assert rows(again) == rows(frames)
    assert np.array_equal(again.flags & EXTENDED, frames.flags & EXTENDED)


SAVINGS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "gzip": lambda text: gzip.compress(text.encode("utf-16")),
    "title": lambda text: f"Drive 7, Tuesday\n\n{text}",
    "blank rows": lambda text: "\n" + text.replace("\n", "\n\n  \n"),
    "no final newline": str.rstrip,
    "padding": lambda text: text.replace("\n", "  \n"),
}
CSV_SAVINGS = {
    "semicolons": lambda text: "sep=;\n" + text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "upper case": str.upper,
    "quotes": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text).replace(".", ","),
    "spaces": lambda text: text.replace(",", " , "),
    "empty cells": lambda text: text.replace("\n", ",,\n,,,,,\n"),
    "reordered": lambda text: "".join(",".join(line.split(",")[::-1]) + "\n" for line in text.splitlines()),
    "joined files": lambda text: text.replace("0.030000", "time,id,data,label\n0.030000"),
}


@pytest.mark.parametrize("way", SAVINGS | CSV_SAVINGS)
def test_files_as_people_save_them(saved, way):
    assert rows(read_with_notes(saved((SAVINGS | CSV_SAVINGS)[way](CLEAN)))[0], "flags", "label") == CLEAN_ROWS
    if way in SAVINGS:
        assert rows(read_with_notes(saved(SAVINGS[way](CANDUMP)))[0]) == rows(canc_runtime.read_log(saved(CANDUMP)))


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("timestamp,arbitration_id,data_field,attack\n1.5,100,0A10,0\n1.51,200,FF,0\n", {}),
        ("Time (ms);CAN ID (dec);DLC;B0;B1\n1500;256;2;10;16\n1510;512;1;255;\n", {}),
        ("Timestamp,CAN ID,DLC,DATA0,DATA1,Flag\n1.5,0100,2,0a,10,R\n1.51,0200,1,ff,R\n", {}),
        ("time,id,dlc,data\n[s],,,\n1.5,0x100,2.0,0A10\n1.51,0x200,1.0,FF\n", {}),
        ("time_us|id|payload\n1500000|0x100|0x0A 0x10\n1510000|0x200|0xFF\n", {}),
        ('t,id,bytes\n00:00:01.500,100h,"[10, 16]"\n00:00:01.510,200h,[255]\n', {}),
        ("Timestamp,ID,Data\n1970-01-01T00:00:01.5Z,0x100,0a:10\n1970-01-01T01:00:01.51+01:00,0x200,ff\n", {}),
        (
            "Zeit;Kennung;Daten\n1500;256;0A10\n1510;512;FF\n",
            {"columns": {"time": "zeit", "id": 2, "data": "Daten"}, "id_base": "decimal", "time_unit": "ms"},
        ),
        ("1.5 100 0A 10\n1.51 200 FF\n", {"columns": {"time": 1, "id": 2, "data": 3}, "id_base": "hex"}),
        ("(1.5)  can0  TX - -  100   [2]  0A 10   '..'\n(1.51)  can0  RX - -  200   [1]  FF   '.'\n", {}),
        (
            " (1970-01-01 00:00:01.500000)  can0  100  [02]  0A 10\n"
            " (1970-01-01 00:00:01.510000)  can0  200   [1]  FF\n",
            {},
        ),
    ],
)
def test_other_layouts(saved, text, options):
    assert rows(read_with_notes(saved(text), **options)[0]) == [(1_500_000, 0x100, "0a10"), (1_510_000, 0x200, "ff")]


def test_candump_gaps_are_added_up(saved):
    text = "".join(f" (000.{gap:06})  can0  100   [0]\n" for gap in (0, 900, 100, 500, 200))
    assert read_with_notes(saved(text))[0].time_us.tolist() == [0, 900, 1000, 1500, 1700]


def test_typed_parquet_columns_need_no_mapping(tmp_path):
    table = {
        "Timestamp": pl.Series([EPOCH, EPOCH + 5]).cast(pl.Datetime("us")),
        "can_id": [256, 512],
        "payload": [[10, 16], [25]],
    }
    pl.DataFrame(table).write_parquet(tmp_path / "a")
    assert rows(canc_runtime.read_log(tmp_path / "a")) == [(EPOCH, 0x100, "0a10"), (EPOCH + 5, 0x200, "19")]


def test_parquet_with_unmarked_text_nulls_and_floats_reads_like_its_csv(tmp_path):
    table = {
        "time": [0.01, 0.02],
        "id": [256.0, 512.0],
        "data": [b"\x0a", None],
        "label": [b"normal", b"dos"],
        "bus": [b"body", b"body"],
        "rtr": [None, True],
    }
    pl.DataFrame(table).write_parquet(tmp_path / "a")
    assert rows(canc_runtime.read_log(tmp_path / "a"), "label", "bus", "flags") == [
        (10_000, 0x100, "0a", "normal", "body", 0),
        (20_000, 0x200, "", "dos", "body", REMOTE),
    ]


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_times_of_day_run_on_past_midnight(tmp_path, monkeypatch, ending):
    monkeypatch.setattr(source, "BLOCK_BYTES", 1 << 16)
    day = 86_400_000_000
    times = day + 1000 * np.arange(-20_000, 20_000)
    table = pl.DataFrame({"time": pl.Series(times % day * 1000).cast(pl.Time), "id": "1A0", "data": "00"})
    getattr(table, f"write_{ending}")(tmp_path / "a")
    assert np.array_equal(canc_runtime.read_log(tmp_path / "a").time_us, times)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,id,data\n0.01,100,11\n0.02,256,11\n", "hex or decimal.*--id-base"),
        ("time,id,data,label\n0.01,1282,11,normal\n0.02,256,11,normal\n", "hex or decimal.*--id-base"),
        ("time,id,data\n1000,1A0,11\n1010,1A0,11\n1020,1A0,11\n", "time unit is unclear.*--time-unit"),
        ("time,id,data\n0.5,1A0,11\n10.5,1A0,11\n20.4,1A0,11\n", "time unit is unclear"),
        ("time,id,data\n0.01,1A0,1 20 33\n", "hex or decimal.*--data-base"),
        ("time,id,data\n01/02/2024 10:00:00.1,1A0,11\n", "day or the month.*--time-format"),
        ("when,what,data\n0.01,1A0,11\n", "columns for time, id among 'when'.*--column"),
        ("time,id,data,label\n", "no frames"),
        ("time,id,data,label\nn/a,1A0,11,normal\n" + "0.1,1A0,11,normal\n" * 2, ":2: the time"),
    ],
)
def test_an_unclear_table_is_a_question_and_not_a_guess(saved, text, message):
    with pytest.raises(LogError, match=message):
        canc_runtime.read_log(saved(text))


@pytest.mark.parametrize(
    ("text", "line", "bad"),
    [
        *(
            (CANDUMP, 2, bad)
            for bad in (
                "junk",
                "(1.01) can0 124#3",
                "(1.01) can0 124#3G",
                "(1.01) can0 40000000#33",
                "(1.01) can0 124#" + "00" * 9,
            )
        ),
        *(
            (CLEAN, 3, bad)
            for bad in (
                "0.02,1A0,1.12E+13,normal",
                "nan,1A0,11,normal",
                "0.02,1G0,11,normal",
                "0.02,1A0,11",
                "0.02,1A0,11,normal,0.03",
            )
        ),
    ],
)
def test_damage_in_the_middle_is_an_error_unless_skipped(saved, text, line, bad):
    lines = text.splitlines(keepends=True)
    path = saved("".join([*lines[: line - 1], f"{bad}\n", *lines[line:]]))
    with pytest.raises(LogError, match=rf"log:{line}: .*--skip-damage"):
        canc_runtime.read_log(path)
    frames, (note,) = read_with_notes(path, skip_damage=True)
    assert len(frames) == 2
    assert f"log:{line}: skipped" in note


@pytest.mark.parametrize("ending", [".log", ".csv"])
def test_a_log_cut_anywhere_keeps_its_earlier_frames_and_invents_none(tmp_path, saved, ending):
    frames = Frames.of(np.arange(4) * 1000, 0x1A0, [[1, 2, 3, 4]], length=4)
    canc_runtime.write_log(frames, tmp_path / f"whole{ending}")
    whole = (tmp_path / f"whole{ending}").read_bytes()
    for size in range(whole.rindex(b"\n", 0, -1) + 2, len(whole)):
        cut, notes = read_with_notes(saved(whole[:size]))
        assert rows(cut, "label", "bus") == rows(frames[: 3 if notes else 4], "label", "bus"), whole[:size]


def test_a_cut_archive_keeps_its_earlier_frames(tmp_path, saved):
    frames = every_sort_of_frame(3000)
    canc_runtime.write_log(frames, tmp_path / "a.log.gz")
    cut, notes = read_with_notes(saved((tmp_path / "a.log.gz").read_bytes()[:30_000]))
    assert 500 < len(cut) < 3000
    assert rows(cut) == rows(frames[: len(cut)])
    assert "gzip data is cut off" in notes[0]


def test_line_numbers_count_across_blocks(saved, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_BYTES", 5000)
    monkeypatch.setattr(source, "_FIRST_BLOCK_BYTES", 5000)
    with pytest.raises(LogError, match=r"log:12001: "):
        canc_runtime.read_log(saved((CANDUMP + "\n").replace("\n", "\r\n") * 3000 + "junk\n" + CANDUMP))


@pytest.mark.parametrize("ending", [".log", ".csv"])
def test_a_fault_deep_in_a_long_clean_log_is_treated_like_one_in_a_short_log(tmp_path, saved, monkeypatch, ending):
    """Clean blocks take a faster route, which must accept nothing more than the careful one."""
    monkeypatch.setattr(source, "HEAD_BYTES", 200)
    frames = every_sort_of_frame(600)
    canc_runtime.write_log(frames[frames.flags <= EXTENDED][:60], tmp_path / f"clean{ending}")
    clean, random = (tmp_path / f"clean{ending}").read_bytes(), np.random.default_rng(0)
    for _ in range(120):
        start, splinter = random.integers(1000, len(clean) - 500), SPLINTERS[random.integers(len(SPLINTERS))]
        path = saved(clean[:start] + splinter * random.integers(2) + clean[start + random.integers(3) :])
        outcomes = []
        for block_bytes in (700, 1 << 20):
            monkeypatch.setattr(source, "BLOCK_BYTES", block_bytes)
            monkeypatch.setattr(source, "_FIRST_BLOCK_BYTES", block_bytes)
            try:
                read, notes = read_with_notes(path, skip_damage=True)
                outcomes.append((rows(read, "flags", "bus", "label"), notes))
            except LogError as error:
                outcomes.append(str(error))
        assert outcomes[0] == outcomes[1], path.read_bytes()[start - 40 : start + 40]


def test_road_metadata_labels_the_log_beside_it(saved):
    entry = {
        "injection_id": "0x123",
        "injection_data_str": "44XXXXXXXXXXXXXX",
        "injection_interval": [0.015, 1],
        "modified": False,
    }
    saved(json.dumps({"attack_1": entry}), "capture_metadata.json")
    frames, _ = read_with_notes(saved("(0.995000) can0 123#4455\n" + CANDUMP, "attack_1.log"))
    assert [row[3] for row in rows(frames, "label")] == ["normal", "normal", "normal", "spoof"]


def test_a_label_never_becomes_a_formula(saved, tmp_path):
    frames = canc_runtime.read_log(saved(CLEAN.replace("spoof", "=cmd()")))
    canc_runtime.write_log(frames, tmp_path / "out.csv")
    assert ",'=cmd()," in (tmp_path / "out.csv").read_text()
    assert canc_runtime.read_log(tmp_path / "out.csv").classes == ("normal", "=cmd()")


def test_a_failed_conversion_leaves_the_output_as_it_was(saved, command):
    output = saved("precious", "out.log")
    command("convert", saved(CANDUMP + "junk\n" + CANDUMP), output, status=2)
    assert "also an input" in command("convert", output, output, status=2).err
    assert output.read_text() == "precious"


SAMPLES = [
    CLEAN,
    CANDUMP + "(1.03) can1 12345678#R2\n(1.04) can0 123##1112233445566778899AABBCC T\n (1.05)  can0  123   [1]  11\n",
    "Time Stamp,ID,Extended,Dir,Bus,LEN,D1,D2\n100,0000021A,false,Rx,0,2,FE,36,\n200,0000021A,true,Tx,1,1,FE,00,\n",
    "10.0,0316,2,05,21,R\n10.1,05f0,1,01,T\n",
    "Timestamp: 10.0    ID: 0350    000    DLC: 2    05 28\nTimestamp: 10.1    ID: 0350    100    DLC: 0\n",
    "Label,Time,ID,Signal1,Signal2\n0,2000.5,id5,0.25,0.5\n1,2001.5,id8,0.75,\n",
    'Time;ID;Data\n"2024-01-13 10:00:00,5";0x1a0;1 2 255\n"2024-01-13 10:00:00,6";0x1a0;3 4 5\n',
]
SPLINTERS = [
    *(bytes([byte]) for byte in b'\n\r\0",; #().-:xR9F\xff'),
    b"1e999",
    b"9" * 30,
    b"\xff\xfe",
    b"nan",
    "\u0663".encode(),
]


@settings(max_examples=600, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_a_mangled_file_gives_sound_frames_or_a_clear_error(tmp_path_factory, data):
    path = tmp_path_factory.getbasetemp() / "mangled.parquet"
    sample = data.draw(st.sampled_from([*SAMPLES, None]))
    if sample is None:
        canc_runtime.write_log(every_sort_of_frame(5), path)
    content = bytearray(sample.encode() if sample else path.read_bytes())
    for _ in range(data.draw(st.integers(1, 4))):
        start, splinter = data.draw(st.integers(0, len(content))), data.draw(st.sampled_from([b"", *SPLINTERS]))
        content[start : start + data.draw(st.sampled_from([0, 1, len(splinter), 20]))] = splinter
    path.write_bytes(content)
    try:
        frames, _ = read_with_notes(path, skip_damage=data.draw(st.booleans()))
    except LogError as error:
        assert path.name in str(error)  # noqa: PT017
    else:
        assert (frames.id < 1 << 29).all()
        assert (frames.length <= frames.data.shape[1]).all()
        assert not (frames.data * (np.arange(frames.data.shape[1]) >= frames.length[:, None])).any()


@pytest.mark.parametrize("ending", [".csv", ".parquet"])
def test_an_added_column_leaves_the_flags_as_they_were(tmp_path, ending):
    frames = every_sort_of_frame(300)
    canc_runtime.write_log(frames, path := tmp_path / f"a{ending}")
    table = pl.read_csv(path, infer_schema=False) if ending == ".csv" else pl.read_parquet(path)
    table = table.with_columns(remark=pl.lit("seen"))
    table.write_csv(path) if ending == ".csv" else table.write_parquet(path)
    assert rows(canc_runtime.read_log(path), "flags", "length") == rows(frames, "flags", "length")


def test_another_tools_flags_are_no_error(tmp_path):
    (tmp_path / "a.csv").write_text("time (s),id,flags,data\n0.1,1A0,0x02,00\n0.2,1A0,,01\n0.3,1A0,FD X,02\n")
    assert canc_runtime.read_log(tmp_path / "a.csv").flags.tolist() == [0, 0, FD]


def test_channels_that_candump_cannot_spell_stay_apart_and_are_named(tmp_path):
    buses = ("Body CAN", "Body_CAN", "前", "后")
    frames = canc_runtime.Frames.of(np.arange(4), np.ones(4), np.zeros((4, 8)), bus=np.arange(4), buses=buses)
    with pytest.warns(canc_runtime.errors.Note, match="Body CAN becomes Body_CAN2, 前 becomes _, 后 becomes _2$"):
        canc_runtime.write_log(frames, tmp_path / "a.log")
    read = canc_runtime.read_log(tmp_path / "a.log")
    assert [read.buses[bus] for bus in read.bus] == ["Body_CAN2", "Body_CAN", "_", "_2"]


@pytest.mark.parametrize("ending", [".log", ".csv", ".parquet", ".asc", ".blf"])
def test_a_log_that_is_written_in_pieces_is_whole(tmp_path, ending):
    numbers = np.arange(270_000)
    frames = canc_runtime.Frames.of(numbers * 200, numbers % 2048, numbers.view(np.uint8).reshape(-1, 8))
    canc_runtime.write_log(frames, tmp_path / f"a{ending}")
    read = canc_runtime.read_log(tmp_path / f"a{ending}")
    assert all(np.array_equal(getattr(read, name), getattr(frames, name)) for name in ("time_us", "id", "data"))
