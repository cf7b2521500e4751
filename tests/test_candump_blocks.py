"""The quick way through candump text must read what python-can reads, and accept nothing that is damaged."""

import io
import re

import can
import numpy as np
import pytest

from canc_runtime.frames import EXTENDED, TRANSMITTED
from canc_runtime.logs.formats.candump_blocks import classic_frames

SOUND = re.compile(r"\(\d{3}\.\d{6}\) [\w.-]+ ([0-9a-f]{3}|[0-3][0-9a-f]{7})#([0-9a-f]{2}){0,8}( (?-i:[RT]))?", re.I)


@pytest.mark.parametrize(("whole", "decimals"), [(1, 1), (3, 6), (8, 3), (9, 6), (10, 6), (12, 5)])
def test_random_lines_read_as_python_can_reads_them(whole, decimals):
    random, lines, times = np.random.default_rng(whole), [], []
    for _ in range(300):
        seconds, fraction = int(random.integers(10**whole)), int(random.integers(10**decimals))
        id = random.choice([f"{random.integers(1 << 11):03X}", f"{random.integers(1 << 29):08x}"])
        bus, way = random.choice(["can0", "vcan128", "PCAN_USBBUS1", "x"]), random.choice(["", " R", " T"])
        lines.append(
            f"({seconds:0{whole}}.{fraction:0{decimals}}) {bus} {id}#{random.bytes(random.integers(9)).hex()}{way}\n"
        )
        times.append(seconds * 10**6 + fraction * 10 ** (6 - decimals))
    frames = classic_frames("".join(lines).encode())
    assert frames.time_us.tolist() == times
    for row, message in enumerate(can.CanutilsLogReader(io.StringIO("".join(lines)))):
        flags = EXTENDED * message.is_extended_id | TRANSMITTED * (not message.is_rx)
        read = frames.buses[frames.bus[row]], frames.id[row], frames.flags[row], frames.payload(row)
        assert read == (message.channel, message.arbitration_id, flags, message.data)
        assert not frames.data[row, message.dlc :].any()


def test_a_block_with_any_character_changed_is_read_only_if_it_is_sound():
    clean = "(100.000001) can0 123#11aB\n(100.000002) can0 18FEF100#0102030405060708 T\n(100.000003) can1 050#\n"
    for place in range(clean.index("\n"), len(clean) - 1):
        for other in ["", *"\n\0 #().-/:@G`g4Rr", clean[place] * 2]:
            text = clean[:place] + other + clean[place + 1 :]
            is_sound = all(map(SOUND.fullmatch, text[:-1].split("\n")))
            assert (classic_frames(text.encode()) is not None) == is_sound, text
