"""Writing signature files: what is written reads back the same, and appending loses nothing."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import canc
from canc import CancError
from canc.signatures.model import Pattern, Signature
from canc.signatures.reader import parse_signatures, read_signatures
from canc.signatures.writer import append_signatures, format_signatures, unused_name


@st.composite
def patterns(draw):
    extended = draw(st.booleans())
    whole = 0x1FFFFFFF if extended else 0x7FF
    id_mask = draw(st.sampled_from([0, whole]) | st.integers(0, whole))
    mask = bytes(draw(st.lists(st.sampled_from([0xFF, 0, 0xF0, 0x0F, 0x18]), max_size=8)))
    offset = draw(st.integers(0, 56)) if mask else 0
    return Pattern(
        bus=draw(st.sampled_from([None, "can0", 'a "b" # c'])),
        id=draw(st.integers(0, whole)) & id_mask,
        id_mask=id_mask,
        extended=extended,
        remote=False if mask else draw(st.none() | st.booleans()),
        length=draw(st.none() | st.integers(offset + len(mask), 64)),
        offset=offset,
        payload=bytes(draw(st.integers(0, 255)) & bits for bits in mask).hex(),
        payload_mask=mask.hex(),
    )


@st.composite
def signatures(draw):
    steps = draw(st.lists(patterns(), min_size=1, max_size=3))
    more_than = draw(st.none() | st.integers(1, 10**6)) if len(steps) == 1 else None
    times = st.sampled_from([1000, 2_000_000]) | st.integers(1, 1_800_000_000)
    return Signature(
        name=unused_name(draw(st.text(max_size=80) | st.just('x" }\nsignature "y')), []),
        attack=draw(st.sampled_from(["spoof", "true", 'a", id = 1'])),
        patterns=steps,
        more_than=more_than,
        within_us=draw(times) if more_than or len(steps) > 1 else None,
        shadow=draw(st.booleans()),
    )


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(signatures(), st.text() | st.just('\nsignature "z" { class = a, id = 1 }'))
def test_a_signature_reads_back_the_same(signature, comment):
    text = format_signatures([signature], {signature.name: comment})
    assert parse_signatures(text, Path("written.cansig")) == [signature]


def on_id(name, id, attack="spoof"):
    return parse_signatures(f'cansig 1\nsignature "{name}" {{ class = {attack}, id = {id} }}', Path("given"))[0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "latin-1"])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_appending_keeps_every_byte_and_repeats_nothing(tmp_path, encoding, ending):
    path = tmp_path / "known.cansig"
    old = ending.join(["cansig 1", 'signature "a" { class = flood, id = 1 }', "# café, and no last newline"])
    path.write_bytes(old.encode(encoding))
    new = [on_id("same as a", 1), on_id("a", 2), on_id("same as the last", 2)]
    assert [signature.name for signature in append_signatures(path, new)] == ["a (2)"]
    written = path.read_bytes()
    assert written.startswith(old.encode(encoding))
    assert read_signatures(path) == [on_id("a", 1, "flood"), on_id("a (2)", 2)]
    assert (append_signatures(path, new), path.read_bytes()) == ([], written)


def test_what_is_appended_needs_no_formatting(tmp_path):
    append_signatures(
        path := tmp_path / "known.cansig", [on_id("long" * 12, 1, "class" * 6).with_shadow(True), on_id("b", 2)]
    )
    assert "{\n" in path.read_text()
    assert not canc.fmt(path).changed


def test_writers_at_once_lose_nothing(tmp_path):
    path = tmp_path / "new" / "known.cansig"
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda id: append_signatures(path, [on_id("a", id)]), range(8)))
    assert sorted(signature.patterns[0].id for signature in read_signatures(path)) == list(range(8))


@pytest.mark.parametrize(
    ("old", "error"),
    [
        ("(0.0) can0 123#00\n", "not a signature file"),
        (format_signatures(on_id(f"s{id}", id, f"c{id}") for id in range(100)), "at most 100 classes"),
    ],
    ids=["a log", "full"],
)
def test_a_file_that_cannot_take_more_is_left_alone(tmp_path, old, error):
    path = tmp_path / "known.cansig"
    path.write_text(old)
    with pytest.raises(CancError) as raised:
        append_signatures(path, [on_id("new", 0x700)])
    assert error in raised.value.report()
    assert path.read_text() == old
