"""ASC, BLF, TRC, BusMaster, MF4 and pcap, with python-can as the independent reader and writer."""

import gzip
import random
import re
import struct
import warnings
from dataclasses import replace

import asammdf
import can
import numpy as np
import pytest

from canc_runtime.errors import LogError, Note
from canc_runtime.frames import BIT_RATE_SWITCH, ERROR, ERROR_PASSIVE, EXTENDED, FD, REMOTE, TRANSMITTED, Frames
from canc_runtime.logs import ReadOptions, read_log, write_log

EPOCH_US = 1_700_000_000_000_000
ASC_HEADER = "date Thu Sep 2 09:37:49 am 2021\nbase hex timestamps absolute\n"


def traffic(count, start_us=EPOCH_US, seed=0):
    rng = np.random.default_rng(seed)
    kind = rng.choice([0, 0, 0, REMOTE, ERROR, FD, FD | BIT_RATE_SWITCH, FD | ERROR_PASSIVE], count)
    flags = np.where(kind == ERROR, ERROR, kind | rng.choice([0, EXTENDED, TRANSMITTED], count))
    length = np.where(kind & FD, rng.choice([1, 8, 12, 48, 64], count), rng.integers(0, 9, count)) * (kind != ERROR)
    id = rng.integers(0, np.where(flags & EXTENDED, 1 << 29, 1 << 11)) * (kind != ERROR)
    data = rng.integers(0, 256, (count, 64)) * (np.arange(64) < (length * (kind != REMOTE))[:, None])
    time_us = start_us + rng.integers(1, 900, count).cumsum()
    return Frames.of(
        time_us, id, data, length=length, flags=flags, bus=rng.integers(0, 2, count), buses=["can0", "can3"]
    )


def rows(frames):
    columns = (frames.time_us, frames.id, frames.flags, frames.length, frames.bus)
    return [
        (time, id, flags, length, frames.payload(row), frames.buses[bus])
        for row, (time, id, flags, length, bus) in enumerate(zip(*(column.tolist() for column in columns), strict=True))
    ]


def reference_rows(path):
    found = []
    with can.LogReader(path) as reader:
        for message in reader:
            id = 0 if message.is_error_frame else message.arbitration_id
            flags = (
                EXTENDED * ((message.is_extended_id or id > 0xFFF) and not message.is_error_frame)
                | REMOTE * message.is_remote_frame
                | FD * message.is_fd
                | ERROR * message.is_error_frame
                | BIT_RATE_SWITCH * message.bitrate_switch
                | ERROR_PASSIVE * message.error_state_indicator
                | TRANSMITTED * (not message.is_rx)
            )
            length = min(message.dlc, 8) if message.is_remote_frame else len(message.data)
            found.append((message.timestamp * 1e6, id, flags, length, bytes(message.data), f"can{message.channel}"))
    return found


def assert_like_python_can(path):
    ours, theirs = rows(read_log(path)), reference_rows(path)
    assert [row[1:] for row in ours] == [row[1:] for row in theirs], path
    # python-can's times are floats.
    np.testing.assert_allclose([row[0] for row in ours], [row[0] for row in theirs], rtol=0, atol=1)


def write_with_python_can(frames, path, **options):
    with can.Logger(path, **options) as logger:
        for time, id, flags, length, data, bus in rows(frames):
            message = can.Message(
                time / 1e6, id, bool(flags & EXTENDED), bool(flags & REMOTE), bool(flags & ERROR), int(bus[3:]), length
            )
            message.data, message.is_fd, message.is_rx = bytearray(data), bool(flags & FD), not flags & TRANSMITTED
            message.bitrate_switch = bool(flags & BIT_RATE_SWITCH)
            message.error_state_indicator = bool(flags & ERROR_PASSIVE)
            logger.on_message_received(message)
    return path


def capture(frames, order="<", link=227, nanoseconds=False, blocks=False):
    def block(type, body):
        size = struct.pack(f"{order}I", len(body) + 12)
        return struct.pack(f"{order}I", type) + size + body + size

    if blocks:
        parts = [block(0x0A0D0D0A, struct.pack(f"{order}IHHq", 0x1A2B3C4D, 1, 0, -1))]
        for name in frames.buses:
            options = struct.pack(f"{order}HH4sHHB3x", 2, 4, name.encode(), 9, 1, 9 if nanoseconds else 6)
            parts.append(block(1, struct.pack(f"{order}HHI", link, 0, 0) + options))
    else:
        parts = [struct.pack(f"{order}IHH8xII", 0xA1B23C4D if nanoseconds else 0xA1B2C3D4, 2, 4, 65535, link)]
    for time, id, flags, length, data, bus in rows(frames):
        id |= bool(flags & EXTENDED) << 31 | bool(flags & REMOTE) << 30 | bool(flags & ERROR) << 29
        fd_bits = bool(flags & BIT_RATE_SWITCH) | bool(flags & ERROR_PASSIVE) << 1
        protocol, direction = 13 if flags & FD else 12, 4 if flags & TRANSMITTED else 1
        packet = {
            227: struct.pack(">I", id),
            113: struct.pack(">HH10xH", direction, 280, protocol) + struct.pack(f"{order}I", id),
            276: struct.pack(">H2xIHB9x", protocol, int(bus[3:]), 280, direction) + struct.pack(f"{order}I", id),
        }[link] + struct.pack("BB2x64s" if flags & FD else "BB2x8s", length, fd_bits, data)
        scale = 1000 if nanoseconds else 1
        if blocks:
            head = struct.pack(
                f"{order}5I", frames.buses.index(bus), *divmod(time * scale, 1 << 32), *[len(packet)] * 2
            )
            parts.append(block(6, head + packet + struct.pack(f"{order}HHI", 2, 4, 2 if flags & TRANSMITTED else 1)))
        else:
            parts.append(struct.pack(f"{order}4I", time // 10**6, time % 10**6 * scale, *[len(packet)] * 2) + packet)
    return b"".join(parts)


def busmaster(frames):
    lines = ["***BUSMASTER Ver 3.2.2***", "***DEC***", "***ABSOLUTE MODE***"]
    for time, id, flags, length, data, _ in rows(frames):
        kind = ("x" if flags & EXTENDED else "s") + ("r" if flags & REMOTE else "-fd" if flags & FD else "")
        lines.append(f"00:00:{time // 10**6 % 60:02}:{time // 100 % 10**4:04} Rx 1 {id} {kind} {length} ")
        lines[-1] += " ".join(map(str, data))
    return "\n".join([*lines, ""]).encode()


@pytest.fixture
def read(tmp_path):
    """Reads text or bytes as a log with a name that tells nothing, and returns its rows and notes."""

    def read(content, **options):
        path = tmp_path / "log"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        with warnings.catch_warnings(record=True) as notes:
            warnings.simplefilter("error")
            warnings.simplefilter("always", Note)
            warnings.simplefilter("ignore", ResourceWarning)
            return rows(read_log(path, ReadOptions(**options))), [str(note.message) for note in notes]

    return read


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder, frames = tmp_path_factory.mktemp("samples"), traffic(40)
    classic = frames[(frames.flags & (FD | ERROR | REMOTE)) == 0]
    write_log(frames, folder / "own.blf")
    # Without the lines that hold today's date and the folder's name, every run cuts at the same places.
    return {
        "asc": write_with_python_can(frames, folder / "a.asc").read_bytes().split(b"\n", 1)[1],
        "blf": (folder / "own.blf").read_bytes(),
        "stored blf": write_with_python_can(frames, folder / "a.blf", compression_level=0).read_bytes(),
        "trc": re.sub(rb"; .*\n", b"", write_with_python_can(classic, folder / "a.trc").read_bytes()),
        "mf4": write_with_python_can(frames, folder / "a.mf4").read_bytes(),
        "busmaster": busmaster(frames),
        "pcap": capture(frames),
        "pcapng": capture(frames, blocks=True),
    }


@pytest.mark.filterwarnings("error::canc_runtime.errors.Note")
@pytest.mark.parametrize(
    "pattern",
    [
        "formats/python-can/*.asc*",
        "formats/python-can/*.blf",
        "formats/python-can/*.trc",
        "formats/css*/*.MF4",
        "vehicles/j1939/*.mf4",
    ],
)
def test_real_files_match_python_can(shared, pattern):
    paths = [path for path in shared.glob(pattern) if path.name != "single_frame.asc"]
    assert paths
    for path in paths:
        assert_like_python_can(path)


def test_asc_keeps_all_64_bytes_of_a_classic_line(shared):
    assert read_log(shared / "formats/python-can/single_frame.asc").payload(0) == bytes(range(64))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("base_dec", [(100_000, 0x502, "0000000000aa0000"), (110_000, 0x320, "0040")]),
        ("short_header", [(10_000, 0x123, "01"), (20_000, 0x123, "02"), (30_000, 0x123, "03")]),
        ("relative_time", [(10_000, 0x123, "01"), (20_000, 0x123, "02"), (30_000, 0x123, "03")]),
        ("negative_time", [(-10_000, 0x123, "01"), (20_000, 0x123, "02")]),
        ("german_cp1252", [(10_000, 0x123, "01")]),
        ("symbolic_id", [(10_000, 536, "01")]),
        ("classic_dlc_13", [(10_000, 0x123, "0102030405060708")]),
    ],
)
def test_asc_cases(shared, read, name, expected):
    found, notes = read((shared / f"formats/cases/{name}.asc").read_bytes())
    assert [(time, id, data.hex()) for time, id, _, _, data, _ in found] == expected
    assert not notes


@pytest.mark.parametrize(
    ("line", "id", "flags", "data"),
    [
        ("1,5\t1\t1a\trx\tD\t2\t1\tff", 0x1A, 0, "01ff"),
        ("1.5 1 EEC1 Rx d 1 07 Length = 1 BitCount = 2 ID = 217056256x", 0xCF00400, EXTENDED, "07"),
        ("1.5 CANFD 1 Rx 12 Name 0 0 1 1 07 0 0 200000 0 0 0 0 0", 0x12, 0, "07"),
        ("1.5 CANFD 1 Rx 12 0 0 0 0 0 0 1000 0 0 0 0 0", 0x12, FD, ""),
    ],
)
def test_asc_spellings(read, line, id, flags, data):
    events = "1.0 SV: 2 0 1 ::Speed = 3\n1.1 1 12 TxRq d 0\n"
    assert read(f"{ASC_HEADER}{events}{line}\n") == (
        [(1_500_000, id, flags, len(data) // 2, bytes.fromhex(data), "can0")],
        [],
    )


def test_asc_events_move_a_relative_clock(read):
    found, _ = read(
        "base dec timestamps relative\n0.5 1 Statistic: D 0\n0.25 CANFD 2 Tx 300x 1 0 2 2 17 200 0 0 3000 0\n"
    )
    assert found == [(750_000, 300, EXTENDED | FD | BIT_RATE_SWITCH | TRANSMITTED, 2, bytes([17, 200]), "can1")]


def test_a_decimal_byte_is_neither_cut_nor_above_255(read):
    start = "base dec\n1.0 1 1 Rx d 2 0 255\n1.1 1 2 Rx d 2 0 "
    found, notes = read(start + "17")
    assert [row[4] for row in found] == [b"\0\xff"]
    assert "cut off" in notes[0]
    with pytest.raises(LogError, match=r"log:3: "):
        read(start + "256\n1.2 1 1 Rx d 0\n")


def test_asc_names_what_it_cannot_know(read):
    with pytest.raises(LogError, match=r"log:4: .*export the log with numeric IDs"):
        read(f"{ASC_HEADER}1.0 1 1 Rx d 0\n1.1 1 Engine Rx d 0\n1.2 1 1 Rx d 0\n")
    with pytest.raises(LogError, match=r"log:4: .*split the file here"):
        read(f"{ASC_HEADER}1.0 1 1 Rx d 0\nbase dec\n1.2 1 10 Rx d 0\n")
    assert "read as hex" in read("1.0 1 10 Rx d 0\n")[1][0]


@pytest.mark.parametrize(
    "line",
    ["1.1 l 12 Rx d 1 07", "1.1 CANFD 1 Rx 12 0 0 4 4 01 02 102203 133 1000 0", "1.1 1 12 Rx d 0 1.15 1 12 Rx d 0"],
)
def test_asc_takes_no_broken_frame_for_a_frame_or_an_event(read, line):
    with pytest.raises(LogError, match=r"log:4: "):
        read(f"{ASC_HEADER}1.0 1 1 Rx d 0\n{line}\n1.2 1 1 Rx d 0\n")


@pytest.mark.parametrize("compression", [0, 1, 2])
def test_sorted_and_compressed_mf4(shared, tmp_path, compression):
    original = shared / "formats/css-electronics/17BD1DB7_00000170.MF4"
    with asammdf.MDF(original) as file:
        file.configure(write_fragment_size=8000)
        saved = file.save(tmp_path / "sorted.mf4", compression=compression)
    assert rows(read_log(saved)) == rows(read_log(original))


def test_trc_fd_types_and_error_frames(read):
    found, notes = read(
        ";$FILEVERSION=2.1\n;$STARTTIME=25570\n;$COLUMNS=N,O,T,B,I,d,R,L,D\n"
        f"1 1.000 FE 2 0100 Rx - 9{' 0A' * 12}\n2 2.000 BI 1 00000100 Tx - 1 0B\n"
        "3 3.000 ER 2 - Rx - 5 04 00 02 00 00\n4 4.000 EV 1 the user's text\n"
    )
    assert not notes
    assert found == [
        (86_400_001_000, 0x100, FD | ERROR_PASSIVE, 12, b"\n" * 12, "can2"),
        (86_400_002_000, 0x100, FD | ERROR_PASSIVE | BIT_RATE_SWITCH | EXTENDED | TRANSMITTED, 1, b"\x0b", "can1"),
        (86_400_003_000, 0, ERROR, 0, b"", "can2"),
    ]


def test_busmaster_sample(shared, read):
    found, notes = read((shared / "formats/savvycan/BusMasterLog.log").read_bytes())
    assert (len(found), notes) == (12_974, [])
    assert found[0] == (80_414_992_000, 0x21A, 0, 8, bytes.fromhex("FE3612FE690507AD"), "can0")
    assert [row[0] for row in found] == sorted(row[0] for row in found)


@pytest.mark.parametrize(
    ("mode", "second"), [("SYSTEM", 86_400_000_200), ("RELATIVE", 86_400_000_100), ("ABSOLUTE", 200)]
)
def test_busmaster_clocks(read, mode, second):
    header = f"***BUSMASTER Ver 3.2.2***\n***HEX***\n***{mode} MODE***\n"
    found, _ = read(f"{header}23:59:59:9999 Tx 1 0x1A xr 3\n00:00:00:0002 Rx 2 0x1B s 1 FF \n")
    assert found == [
        (86_399_999_900, 0x1A, EXTENDED | REMOTE | TRANSMITTED, 3, b"", "can1"),
        (second, 0x1B, 0, 1, b"\xff", "can2"),
    ]


@pytest.mark.parametrize("suffix", ["asc", "blf", "mf4"])
def test_reads_what_python_can_writes(tmp_path, suffix):
    assert_like_python_can(write_with_python_can(traffic(3000), tmp_path / f"a.{suffix}"))


@pytest.mark.filterwarnings("error::canc_runtime.errors.Note")
@pytest.mark.parametrize("start_us", [0, EPOCH_US])
@pytest.mark.parametrize("suffix", ["asc", "blf"])
def test_round_trip(tmp_path, suffix, start_us):
    frames, path, again = traffic(4000, start_us), tmp_path / f"a.{suffix}", tmp_path / f"b.{suffix}"
    write_log([frames[:1500], frames[1500:]], path)
    write_log([frames[:1500], frames[1500:]], again)
    assert rows(read_log(path)) == rows(frames)
    assert path.read_bytes() == again.read_bytes()
    assert_like_python_can(path)


@pytest.mark.parametrize("suffix", ["asc", "blf"])
def test_logs_longer_than_a_block(tmp_path, suffix):
    frames = traffic(130_000)
    frames = replace(frames, data=frames.data.copy())
    frames.data[frames.length * ((frames.flags & REMOTE) == 0) >= 4, :4] = list(b"LOBJ")  # the mark of a BLF object
    write_log(frames, tmp_path / f"a.{suffix}")
    found = read_log(tmp_path / f"a.{suffix}")
    assert np.array_equal(found.time_us, frames.time_us)
    assert np.array_equal(found.data, frames.data)


def test_writers_say_what_they_cannot_hold(tmp_path):
    frames = Frames.of([-5, 7], [4, 1], [[0]], length=0, flags=[ERROR, 0], bus=[0, 1], buses=["body", "can0"])
    for suffix, times in (("asc", [0, 12]), ("blf", [-5, 7])):
        with pytest.warns(Note) as notes:
            write_log(frames, tmp_path / f"a.{suffix}")
        said = " ".join(str(note.message) for note in notes)
        assert "body becomes can1" in said
        assert "of an error frame" in said
        assert ("negative times" in said) == (suffix == "asc")
        assert read_log(tmp_path / f"a.{suffix}").time_us.tolist() == times


@pytest.mark.parametrize("blocks", [False, True])
@pytest.mark.parametrize(("order", "nanoseconds"), [("<", False), (">", True), ("<", True), (">", False)])
@pytest.mark.parametrize("link", [227, 113, 276])
def test_captures(read, link, order, nanoseconds, blocks):
    frames = traffic(200)
    if not blocks and link != 276:
        frames = replace(frames, bus=frames.bus * 0)
    if not blocks and link == 227:
        frames = replace(frames, flags=frames.flags & ~np.uint8(TRANSMITTED))
    assert read(capture(frames, order, link, nanoseconds, blocks)) == (rows(frames), [])


def test_other_captures_are_refused(read):
    with pytest.raises(LogError, match="link type 1, not SocketCAN"):
        read(capture(traffic(1)[:0], link=1))


SAMPLES = ["asc", "blf", "stored blf", "trc", "mf4", "busmaster", "pcap", "pcapng"]


@pytest.mark.parametrize("name", SAMPLES)
def test_gzip(read, samples, name):
    assert read(gzip.compress(samples[name])) == read(samples[name])


@pytest.mark.parametrize("name", [name for name in SAMPLES if name != "mf4"])
def test_a_cut_log_keeps_its_frames_and_invents_none(read, samples, name):
    content, rng = samples[name], random.Random(1)
    whole, _ = read(content)
    counts, noted = [], 0
    for size in sorted(rng.sample(range(len(content) * 3 // 4, len(content)), 25)):
        found, notes = read(content[:size])
        assert found == whole[: len(found)]
        counts.append(len(found))
        noted += any("cut off" in note for note in notes)
    assert counts == sorted(counts)
    assert counts[-1] > len(whole) * 3 // 4
    assert noted >= 18


@pytest.mark.parametrize(
    "name", ["formats/css-electronics/17BD1DB7_00000170.MF4", "formats/css-electronics/2F6913DB_00000001.MF4"]
)
def test_an_mf4_logger_that_lost_power(shared, read, monkeypatch, name):
    content = (shared / name).read_bytes()
    whole, _ = read(content)
    monkeypatch.setattr("canc_runtime.logs.mdf.CHUNK_BYTES", 9973)
    assert read(content) == (whole, [])
    for lost in range(1, 36, 3):
        found, notes = read(content[:-lost])
        assert found == whole[:-1]
        assert "cut off" in notes[0]


@pytest.mark.parametrize("name", ["asc", "stored blf", "trc", "busmaster", "pcapng"])
def test_damage_is_an_error_unless_skipped(read, samples, name):
    content = samples[name]
    whole, _ = read(content)
    middle = len(content) * 3 // 4
    marks = {"stored blf": b"LOBJ", "pcapng": struct.pack("<II", 6, 56)}
    place = content.index(marks[name], middle) + 4 if name in marks else content.index(b"\n", middle) + 1
    damaged = content[:place] + b"\xff" * 8 + content[place + 8 :]
    with pytest.raises(LogError, match=r"(log:\d+|at byte \d+).*--skip-damage"):
        read(damaged)
    found, notes = read(damaged, skip_damage=True)
    assert len(found) == len(whole) - 1
    assert set(found) < set(whole)
    assert "skipped" in notes[0]


def assert_survives_mangling(read, content, rounds, seed=2):
    rng, noticed = random.Random(seed), 0
    for _ in range(rounds):
        mangled = bytearray(content)
        for _ in range(rng.choice([1, 3, 20])):
            place, size = rng.randrange(len(mangled)), rng.choice([1, 1, 4, 8])
            filler = rng.choice([rng.randbytes(size), b"\xff" * size, bytes(size), b"9" * size, b" " * size])
            mangled[place : place + size] = filler if rng.random() < 0.95 else b""
        try:
            found, notes = read(bytes(mangled), skip_damage=rng.random() < 0.7)
        except LogError:
            noticed += 1
            continue
        noticed += bool(notes)
        assert all(id < 1 << 29 and (flags & REMOTE or len(data) == length) for _, id, flags, length, data, _ in found)
    assert noticed


@pytest.mark.parametrize("name", SAMPLES)
def test_mangled_logs_give_frames_or_an_error(read, samples, name):
    assert_survives_mangling(read, samples[name], 40)


def test_mangled_logger_mf4_gives_frames_or_an_error(shared, read):
    assert_survives_mangling(read, (shared / "formats/css-electronics/17BD1DB7_00000170.MF4").read_bytes()[:12_000], 60)
