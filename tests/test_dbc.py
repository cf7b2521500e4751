import random
import re
import warnings

import cantools
import numpy as np
import pytest

from canc.payload.dbc import MAX_DBC_BYTES, read_dbc
from canc_runtime.errors import CancError, Note

pytestmark = pytest.mark.filterwarnings("ignore::canc_runtime.errors.Note")

SOUND = """VERSION ""
BU_: ECU
BO_ 256 Engine: 8 ECU
 SG_ Page M : 0|8@1+ (1,0) [0|0] "" ECU
 SG_ Heat m1 : 15|12@0- (0.5,-40) [-40|100] "°C" ECU
 SG_ Inner m2M : 8|8@1+ (1,0) [0|0] "" ECU
 SG_ Deep m0 : 32|32@1- (1,0) [0|0] "" ECU

BO_ 2147484160 Gear: 2 ECU
 SG_ Lever : 8|3@1+ (1,0) [0|7] "" ECU

CM_ BO_ 256 "An example:
BO_ 999 Quoted: 8 ECU
ends here";
BA_ "GenMsgCycleTime" BO_ 256 12.5;
VAL_ 2147484160 Lever 0 "P; parked"
  1 "D" ;
SIG_VALTYPE_ 256 Deep : 1;
SG_MUL_VAL_ 256 Deep Inner 3-4, 9-4294967295;
"""


@pytest.fixture
def read_text(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "bus.dbc").write_bytes(text.encode(encoding))
        return read_dbc(tmp_path / "bus.dbc")

    return read


@pytest.fixture(scope="module")
def real_files(shared):
    files = [path for path in sorted(shared.glob("*/*/*.dbc")) if path.name != "cp1252.dbc"]  # it has no message
    assert len(files) > 20
    return files


def test_real_files_give_every_message_and_signal_however_they_are_saved(real_files, read_text):
    for index, path in enumerate(real_files):
        text = path.read_text("utf-8", errors="replace")
        database = read_dbc(path)
        assert len(database.messages) == len(re.findall(r"(?m)^\s*BO_ ", text)), path
        assert sum(len(m.signals) for m in database.messages.values()) == len(re.findall(r"(?m)^\s*SG_ ", text)), path
        if "\ufffd" not in text:
            assert read_text(text.replace("\n", "\r\n"), ("utf-16", "utf-8-sig")[index % 2]) == database, path


def test_decoding_agrees_with_cantools(real_files):
    generator = np.random.default_rng(0)
    compared = absent = 0
    for path in real_files:
        try:
            reference = cantools.database.load_file(path, strict=False)
        except cantools.database.UnsupportedDatabaseFormatError:
            continue
        messages = read_dbc(path).messages
        for expected in reference.messages:
            message = messages[expected.frame_id, expected.is_extended_frame]
            assert (message.name, message.cycle_us or 0) == (expected.name, 1000 * (expected.cycle_time or 0))
            if path.parent.name != "opendbc":  # there, cantools loses a value table that lacks its semicolon
                enumerations = {s.name for s in expected.signals if s.choices}
                assert {s.name for s in message.signals if s.is_enumeration} == enumerations
            data = generator.integers(0, 256, (60 if expected.is_multiplexed() else 3, 64), np.uint8)
            data[3:] &= generator.choice(np.array([0, 1, 3, 0x3C, 0xFF], np.uint8), data[3:].shape)  # reaches pages
            values = message.decode(data, np.full(len(data), message.length, np.uint8))
            for row, payload in enumerate(data):
                try:
                    decoded = expected.decode(payload[: message.length].tobytes(), decode_choices=False)
                except cantools.database.DecodeError:
                    continue
                wanted = [float(decoded.get(name, np.nan)) for name in values]
                assert [column[row] for column in values.values()] == pytest.approx(wanted, 1e-12, 1e-9, nan_ok=True)
                compared += len(decoded)
                absent += len(values) - len(decoded)
    assert compared > 10_000
    assert absent > 1_000


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_a_sound_file_is_read_without_a_note(read_text, encoding):
    with warnings.catch_warnings(action="error"):
        messages = read_text(SOUND, encoding).messages
    assert {key: m.cycle_us for key, m in messages.items()} == {(256, False): 12_500, (512, True): None}
    heat = messages[256, False].signals[1]
    assert (heat.unit, heat.minimum, heat.maximum, heat.multiplexer) == ("°C", -40, 100, "Page")
    assert messages[512, True].signals[0].is_enumeration


def test_a_signal_is_absent_on_other_pages_and_in_short_frames(read_text):
    rows = ["01FFE00000000000", "01FFE00000000000", "020400000000C03F", "020500000000C03F", "030400000000C03F"]
    data = np.array([list(bytes.fromhex(row)) for row in rows], np.uint8)
    values = read_text(SOUND).messages[256, False].decode(data, np.array([3, 2, 8, 8, 8], np.uint8))
    np.testing.assert_array_equal(values["Heat"], [-41, np.nan, np.nan, np.nan, np.nan])
    np.testing.assert_array_equal(values["Deep"], [np.nan, np.nan, 1.5, np.nan, np.nan])


@pytest.mark.parametrize(
    "fault",
    [
        'CM_ BO_ 256 "never closed;',
        'CM_ 256 "no kind";',
        'VAL_ 256 Page 0 "open ;',
        'VAL_ 77 Nobody 0 "x";',
        'BA_ "GenMsgCycleTime" BO_ 256 fast;',
        "BO_ 256 Again: 8 ECU",
        ' SG_ Empty : 0|0@1+ (1,0) [0|0] "" ECU',
        "SIG_VALTYPE_ 256 Page : 1;",
        "<<<<<<< HEAD",
    ],
)
def test_a_fault_costs_only_its_own_line(read_text, fault):
    with pytest.warns(Note, match=r"bus\.dbc:8: dropped") as notes:
        damaged = read_text(SOUND.replace("\n\nBO_ 2147", f"\n{fault}\nBO_ 2147"))
    assert len(notes) == 1
    assert damaged == read_text(SOUND)


def test_files_without_messages_are_errors(read_text, tmp_path):
    with pytest.raises(CancError, match="defines no messages"):
        read_text('VERSION ""')
    with pytest.raises(CancError, match=r"cannot read .*missing\.dbc"):
        read_dbc(tmp_path / "missing.dbc")
    with pytest.raises(CancError, match="32 MiB"):
        read_text(" " * (MAX_DBC_BYTES + 1))


def test_mangled_files_give_messages_or_a_clear_error(read_text):
    generator = random.Random(0)
    tokens = re.findall(r"\w+|\W", SOUND)
    strangers = [
        *tokens,
        "\\",
        "\0",
        "1e999",
        "-1",
        "9" * 30,
        "64",
        "5000",
        "٣",
        "m",
        "//",
        "SG_MUL_VAL_ 256 Page Deep 0-1;",
    ]
    data, length = np.random.default_rng(0).integers(0, 4, (8, 8), np.uint8), np.full(8, 8, np.uint8)
    outcomes = []
    for _ in range(500):
        mangled = tokens[: generator.choice([len(tokens), generator.randrange(1, len(tokens))])]
        for _ in range(generator.randrange(1, 12)):
            place = generator.randrange(len(mangled) + 1)
            mangled[place : place + generator.randrange(3)] = generator.choices(strangers, k=generator.randrange(3))
        try:
            messages = read_text("".join(mangled)).messages.values()
        except CancError as error:
            outcomes.append(str(error).partition("bus.dbc ")[2][:19])
            continue
        outcomes.append("read")
        assert all(len(message.decode(data, length)) == len(message.signals) for message in messages)
    assert set(outcomes) == {"read", "defines no messages"}
