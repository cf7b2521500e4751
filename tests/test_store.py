"""canc_store.h with a real detector and the default verifier, on a simulated NOR flash whose power is cut."""

import ctypes
import functools
import re
import shutil
import subprocess
from enum import IntEnum
from pathlib import Path

import numpy as np
import pytest

from canc.emit.sources import runtime_file
from canc_runtime.packs import Section, SectionType, bytes_to_sign, peek_pack, read_private_key
from tests.sanitized import detector_files
from tests.updatable import updatable

pytestmark = pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")

SLOT_BYTES = 1024
Status = IntEnum("Status", re.findall(r"(?m)^  CANC_STORE_(\w+)", runtime_file("canc_store.h")), start=0)
READ = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_uint32)
ERASE = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_uint32)
PROGRAM = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_uint32, ctypes.c_size_t, ctypes.c_void_p)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    artifact, output = updatable().artifact, tmp_path_factory.mktemp("store") / "stored.so"
    files = [Path(__file__).with_name("stored_detector.c"), *detector_files(artifact)]
    options = ["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", f"-I{artifact.folder}/src"]
    subprocess.run(["gcc", *options, *files, artifact.folder / "verify/canc_verify.o", "-o", output], check=True)
    return ctypes.CDLL(str(output))


@functools.cache
def pack_of(counter, notes):
    """`notes` fills it up. The device skips them."""
    model = peek_pack(updatable().pack())
    sections = [model.sections[0], Section(SectionType.NOTES, 0, notes)]
    data = bytes_to_sign(model.endorsement, counter, model.variant, model.layout, sections)
    return data + read_private_key(updatable().key).sign(data)


def pack(counter):
    return pack_of(counter, notes=b" " * (counter * 20 % 70))  # of several sizes


class Device:
    """One at a time is on. A slot that is None fails its ECC. `cuts` has all that a cut could have left so far."""

    def __init__(self, library, slots=None, unit=32, erased=0xFF, floor=0):
        self.library, self.unit, self.erased = library, unit, erased
        blank = [np.full(SLOT_BYTES, erased, np.uint8)] * 2
        self.slots = [None if slot is None else slot.copy() for slot in slots or blank]
        self.cuts, self.operations, self.misuse = [], 0, False
        self.fails_at, self.admits_failure = None, True
        self._random, self._next = np.random.default_rng(0), [SLOT_BYTES] * 2
        self._port = READ(self._read), ERASE(self._erase), PROGRAM(self._program)
        self.booted = Status(library.boot(ctypes.c_size_t(SLOT_BYTES), ctypes.c_size_t(unit), *self._port, floor))

    @property
    def counter(self):
        return self.library.counter()

    def update(self, data):
        status = Status(self.library.update(data, ctypes.c_size_t(len(data))))
        assert not self.misuse, "a unit was programmed twice, out of order, out of line or without an erase"
        return status

    def restarted(self, slots=None, floor=0):
        return Device(self.library, slots or self.slots, self.unit, self.erased, floor)

    def _read(self, slot):
        return None if self.slots[slot] is None else self.slots[slot].ctypes.data

    def _erase(self, slot):
        self._next[slot] = 0
        return self._change(slot, np.full(SLOT_BYTES, self.erased, np.uint8))

    def _program(self, slot, offset, unit):
        self.misuse |= offset % self.unit != 0 or unit % 8 != 0 or not self._next[slot] <= offset < SLOT_BYTES
        self._next[slot] = offset + self.unit
        after, data = self.slots[slot].copy(), np.frombuffer(ctypes.string_at(unit, self.unit), np.uint8)
        cells = after[offset : offset + self.unit]
        cells[:] = cells & data if self.erased else cells | data
        return self._change(slot, after)

    def _change(self, slot, after):
        before = (
            self._random.integers(256, size=SLOT_BYTES, dtype="u1") if self.slots[slot] is None else self.slots[slot]
        )
        noise = self._random.integers(256, size=(8, SLOT_BYTES), dtype="u1")
        reached = noise[0], np.bitwise_and.reduce(noise), np.bitwise_or.reduce(noise)  # half the bits, few, most
        torn = [before ^ (before ^ after) & bits for bits in reached]
        for left in (*torn, after, None):
            self.cuts.append(([left, self.slots[1]] if slot == 0 else [self.slots[0], left], self.counter))
        self.operations += 1
        fails = self.operations == self.fails_at
        self.slots[slot] = torn[0] if fails else after
        return not (fails and self.admits_failure)


def updated(library, *counters, **flash):
    device = Device(library, **flash)
    assert [device.update(pack(counter)) for counter in counters] == [Status.LOADED] * len(counters)
    return device.restarted()


@pytest.mark.parametrize(("unit", "erased", "updates"), [(32, 0xFF, 4), (256, 0x00, 8)])
def test_a_cut_anywhere_leaves_the_pack_in_use_or_the_new_one(library, unit, erased, updates):
    """Each update starts from what a cut left of the one before."""
    device, random, outcomes = Device(library, unit=unit, erased=erased), np.random.default_rng(0), set()
    assert (device.booted, device.counter) == (Status.EMPTY, 0)
    for new in range(1, updates + 1):
        assert (device.update(pack(new)), device.counter) == (Status.LOADED, new)
        for slots, in_use in device.cuts:
            after = device.restarted(slots)
            assert (after.counter, after.operations) in ((in_use, 0), (new, 0))
            outcomes.add(after.counter == new)
        assert device.restarted().counter == new
        device = device.restarted(device.cuts[random.integers(len(device.cuts))][0] if new % 3 == 0 else None)
    assert outcomes == {False, True}


def test_after_any_cut_no_old_pack_is_taken_and_a_second_cut_loses_nothing(library):
    device = updated(library, 1, 2, unit=256)
    device.update(pack(3))
    for slots, _ in device.cuts:
        after = device.restarted(slots)
        in_use = after.counter
        assert {after.update(pack(old)) for old in (1, 2, in_use)} == {Status.REFUSED}
        assert after.operations == 0
        assert after.update(pack(4)) == Status.LOADED
        assert {after.restarted(left).counter for left, _ in after.cuts[::3]} <= {in_use, 4}


def test_a_pack_without_its_seal_is_not_trusted_with_the_only_copy(library):
    device = updated(library, 1, 2)
    device.slots[0][-device.unit :] = device.erased
    assert device.restarted().counter == 1


@pytest.mark.parametrize("admits_failure", [True, False])
def test_a_flash_that_fails_leaves_the_pack_in_use_and_takes_a_retry(library, admits_failure):
    start, statuses = updated(library, 1, 2, unit=128), []
    for operation in range(1, 20):
        device = start.restarted()
        device.fails_at, device.admits_failure = operation, admits_failure
        statuses.append(device.update(pack(3)))
        if statuses[-1] == Status.LOADED:
            break
        assert (device.counter, device.update(pack(3)), device.restarted().counter) == (2, Status.LOADED, 3)
    assert statuses == [Status.FLASH_FAILED] * device.operations + [Status.LOADED]


def test_what_is_refused_erases_nothing(library):
    device, good = updated(library, 5), pack(6)
    for data in (b"", good[:-1], good[:200] + bytes([good[200] ^ 1]) + good[201:], pack(4), pack(5)):
        assert device.update(data) == Status.REFUSED
    library.forget()
    assert device.update(pack(4)) == Status.REFUSED
    spare = SLOT_BYTES - device.unit - len(pack_of(6, notes=b""))
    assert device.update(pack_of(6, notes=b" " * (spare + 1))) == Status.TOO_LARGE
    assert device.operations == 0
    assert device.update(pack_of(6, notes=b" " * spare)) == Status.LOADED
    assert device.restarted().counter == 6


def test_a_decayed_pack_is_reported_and_a_floor_stops_the_rollback(library):
    device = updated(library, 1, 2)
    assert (device.booted, device.restarted(floor=2).counter) == (Status.LOADED, 2)
    device.slots[0][200] ^= 1
    assert (device.restarted().booted, device.counter) == (Status.FELL_BACK, 1)
    guarded = device.restarted(floor=2)
    assert (guarded.booted, guarded.counter) == (Status.REFUSED, 0)
    assert [guarded.update(pack(counter)) for counter in (1, 2)] == [Status.REFUSED, Status.LOADED]


@pytest.mark.parametrize("unit", [1, 2, 4, 512])
def test_any_unit_works(library, unit):
    assert updated(library, 1, unit=unit).counter == 1


@pytest.mark.parametrize("unit", [0, 24, 1024])
def test_a_wrong_unit_is_refused(library, unit):
    device = Device(library, unit=unit)
    assert (device.booted, device.update(pack(1))) == (Status.BAD_PORT, Status.BAD_PORT)
