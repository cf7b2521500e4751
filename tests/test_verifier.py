"""The default canc_verify, against `cryptography` and the rules of RFC 8032."""

import shutil
import subprocess

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from canc_runtime.machine import open_machine
from canc_runtime.packs import verify
from canc_targets import toolchain
from canc_targets.target import find_target
from canc_targets.zig_objects import write_verifier

FIELD, ORDER = 2**255 - 19, 2**252 + 27742317777372353535851937790883648493
BASE = (4 * pow(5, -1, FIELD) % FIELD).to_bytes(32, "little")


class DefaultVerify:
    def __init__(self, name, folder):
        target = find_target(name)
        self.object = write_verifier(target, folder)
        self.machine = open_machine(toolchain.link([self.object], target, folder / "verifier"), target.emulator)

    def __call__(self, key, message, signature):
        key, text, signature = (np.frombuffer(part, np.uint8) for part in (key, message, signature))
        return bool(self.machine.call("canc_verify", key, text, len(message), signature) & 0xFF)


@pytest.fixture(scope="module")
def native(tmp_path_factory):
    return DefaultVerify("x86-64", tmp_path_factory.mktemp("verifier"))


def signed(size, random):
    key, message = Ed25519PrivateKey.from_private_bytes(random.bytes(32)), random.bytes(size)
    return key.public_key().public_bytes_raw(), message, key.sign(message)


def flipped(parts, which, bit):
    changed = (int.from_bytes(parts[which], "little") ^ 1 << bit).to_bytes(len(parts[which]), "little")
    return *parts[:which], changed, *parts[which + 1 :]


def test_it_agrees_with_cryptography_at_every_length_and_on_every_changed_bit(native):
    random = np.random.default_rng(0)
    for size in [*range(200), 70_000]:  # SHA-512 pads differently around its blocks of 128 bytes
        assert native(*signed(size, random))
    parts = signed(4, random)
    for which, part in enumerate(parts):
        for bit in range(8 * len(part)):
            damaged = flipped(parts, which, bit)
            assert (native(*damaged), verify(*damaged)) == (False, False)


def test_it_refuses_a_second_spelling_of_a_signature(native):
    key, message, signature = signed(10, np.random.default_rng(1))
    larger = (int.from_bytes(signature[32:], "little") + ORDER).to_bytes(32, "little")
    assert not native(key, message, signature[:32] + larger)


@pytest.mark.parametrize("y", [0, 1, FIELD - 1, FIELD, FIELD + 1])
def test_it_refuses_keys_of_small_order_for_which_anyone_can_sign(native, y):
    """With R = B and S = 1, the equation holds wherever the hash is a multiple of the key's order."""
    key, signature = y.to_bytes(32, "little"), BASE + (1).to_bytes(32, "little")
    assert not any(native(key, bytes([number]), signature) for number in range(32))


def test_the_emulator_runs_it(tmp_path):
    """benchmarks/verifier.py checks every target."""
    emulated, random = DefaultVerify("cortex-m7", tmp_path), np.random.default_rng(2)
    parts = signed(300, random)
    assert emulated(*parts)
    assert not any(emulated(*flipped(parts, which, 77)) for which in range(3))


@pytest.mark.skipif(not shutil.which("arm-none-eabi-gcc"), reason="needs Arm's gcc")
@pytest.mark.parametrize("convention", ["soft", "hard"])
def test_arms_gcc_links_it_under_any_float_convention(convention, tmp_path):
    verifier = write_verifier(find_target("cortex-m7"), tmp_path)
    (tmp_path / "main.c").write_text("int canc_verify(); float start(float x) { return x * (float)canc_verify(); }")
    options = ["-mcpu=cortex-m7", f"-mfloat-abi={convention}", "-nostartfiles", "-Wl,--fatal-warnings,-e,start"]
    subprocess.run(["arm-none-eabi-gcc", *options, "main.c", verifier], cwd=tmp_path, check=True)
