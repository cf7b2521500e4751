"""Stated bounds against the emulator's counts, and the load of saturated buses."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import unicorn
from sklearn.ensemble import RandomForestClassifier
from unicorn import arm_const

import canc
from canc.cli.summary import summarise
from canc.language.blocks import Budget, Bus
from canc.language.checker import SpecError
from canc.package.bounds import BrokenBoundError, require_within_bounds
from canc.package.load import Demand, Ring, add_load, enforce_load
from canc_runtime.artifact import predict
from canc_runtime.emulator import Emulator
from canc_runtime.errors import BudgetError
from canc_runtime.replay import Replay
from canc_targets.bounds.analysis import Analysis
from canc_targets.bounds.image import Image, UnboundedError
from canc_targets.target import find_target
from canc_targets.toolchain import compile_objects, link
from tests import every_stage
from tests.arbitrary_frames import arbitrary_frames
from tests.onnx_models import mlp

# Each takes (const uint8_t *in, uint8_t *out), and only in[0] and in[1] steer it.
PROGRAMS = """
#include <stdint.h>
#define F(name) void name(const uint8_t *in, volatile uint8_t *out)
#define WORK(n) for (uint32_t i = 0; i < (n); i++) *out = (uint8_t)i
static const uint8_t counts[8] = {3, 40, 0, 7, 19, 1, 2, 90};
static const uint8_t next[8] = {7, 0, 1, 2, 7, 4, 3, 7};
static const struct { uint16_t first, count; } runs[4] = {{0, 3}, {900, 20}, {3, 0}, {500, 11}};
__attribute__((noinline)) void fill(uint32_t *to, uint32_t at, uint32_t value) { to[at & 3] = value; }
F(counted) { WORK(37); }
F(by_byte) { WORK(in[0]); }
F(by_table) { WORK(counts[in[0] % 8]); }
F(by_run) { for (uint32_t i = runs[*in % 4].first, end = i + runs[*in % 4].count; i != end; i++) *out = (uint8_t)i; }
F(chain) { for (uint32_t at = in[0] % 8; at != 7; at = next[at]) *out = (uint8_t)at; }
F(nested) { for (uint32_t n = in[0] % 8; n; n--) WORK(3 * n + 1); }
F(switched) {
  switch (in[0]) {
    case 0: WORK(3); break; case 1: *out = 9; break; case 2: WORK(50); break; case 3: *out = in[1]; break;
    case 4: *out = 1; *out = 2; break; case 5: *out = 77; break; case 7: WORK(in[1] % 16); break;
  }
}
F(through_stack) { uint32_t n[4] = {1, 1, 1, 1}; fill(n, 2, 60); WORK(n[2]); }
F(overwritten) { uint32_t n[4] = {1, 1, 1, 1}; fill(n, in[0], 1u << in[1]); while (n[2]--) *out = 0; }
__attribute__((noinline)) F(judge) { WORK(20); }
F(stated) { for (uint32_t n = *(const volatile uint32_t *)in; n; n--) judge(in, out); *out = 0; }
F(endless) { while (*out) {} }
F(indirect) { ((void (*)(void))(uintptr_t)in[0])(); *out = 0; }
F(recursive) { if (*out) recursive(in, out); *out = 0; }
"""


@pytest.fixture(scope="module", params=["cortex-m7", "cortex-m0plus"])
def programs(request, tmp_path_factory):
    folder, target = tmp_path_factory.mktemp("programs"), find_target(request.param)
    (folder / "programs.c").write_text(PROGRAMS)
    path = link(compile_objects([folder / "programs.c"], target, folder), target, folder / "programs")
    return Emulator(path, target.emulator), Analysis(Image(path.read_bytes()), {"judge": 9})


def watch_stacks(machine, *functions):
    """Fills with the deepest write below the stack pointer that each function was called with."""
    cpu, deepest, current = machine._cpu, Counter(), [None, 0]

    def enter(cpu, address, size, name):
        current[:] = name, cpu.reg_read(arm_const.UC_ARM_REG_SP)

    def write(cpu, access, address, size, value, _):
        deepest[current[0]] = max(deepest[current[0]], current[1] - address)

    for name in functions:
        start = machine._functions[name].start
        cpu.hook_add(unicorn.UC_HOOK_CODE, enter, name, start, start)
    cpu.hook_add(unicorn.UC_HOOK_MEM_WRITE, write, None, 0x20000000, 0x3FFFFFFF)
    return deepest


@pytest.mark.parametrize(
    "name", ["counted", "by_byte", "by_table", "by_run", "chain", "nested", "switched", "through_stack"]
)
def test_a_bound_is_at_least_the_worst_input_and_near_it(programs, name):
    machine, analysis = programs
    with machine.counting(name) as counts:
        for first in range(256):
            for second in (0, 255):
                machine.call(name, np.array([first, second], np.uint8), np.zeros(1, np.uint8))
    worst = max(counts[name])
    assert worst <= analysis.bound(name, 2, {(0, 0): range(256)}).instructions <= 1.25 * worst + 12


@pytest.mark.parametrize(
    ("name", "reason"),
    [("overwritten", "nothing ends"), ("endless", "nothing ends"), ("indirect", "blx"), ("recursive", "is recursive")],
)
def test_what_has_no_bound_is_refused(programs, name, reason):
    with pytest.raises(UnboundedError, match=reason):
        programs[1].bound(name, 2, {})


def test_a_loop_with_a_stated_limit_is_charged_every_round(programs):
    machine, analysis = programs
    with machine.counting("stated") as counts:
        for rounds in (9, 10):
            machine.call("stated", np.array([rounds], np.uint32), np.zeros(1, np.uint8))
    assert counts["stated"][0] <= analysis.bound("stated", 2, {}).instructions < counts["stated"][1]


def test_no_frame_takes_more_instructions_or_stack_than_stated():
    artifact = every_stage.built("cortex-m7")
    manifest, cost = artifact.manifest, artifact.manifest["cost"]
    machine = Emulator(artifact.folder / manifest["binary"], manifest["emulator"])
    frames = arbitrary_frames(every_stage.eventful_traffic(), 600, seed=7)
    # Time steps back and leaps, but not far: the harness polls all through a gap, which is slow under these hooks.
    frames = replace(frames, time_us=np.cumsum(np.diff(frames.time_us, prepend=0).clip(-20_000, 30_000)) + 10**8)
    frames = replace(frames, buses=tuple(map(str, range(256))))  # events name their bus
    deepest = watch_stacks(machine, "detector_step", "detector_poll")
    with machine.counting("detector_step", "detector_poll") as counts:
        Replay(machine, manifest).run(frames)
    for call in ("step", "poll"):
        assert 1000 < max(counts[f"detector_{call}"]) <= cost[f"{call}_instructions_bound"]
        assert cost[f"{call}_stack_bytes"] / 2 < deepest[f"detector_{call}"] <= cost[f"{call}_stack_bytes"]
    assert cost["ram_bytes"] == cost["static_ram_bytes"] + cost["step_stack_bytes"] + cost["poll_stack_bytes"]


@pytest.mark.parametrize(("target", "optimize"), [("cortex-m4", "size"), ("cortex-m0plus", "speed")])
def test_no_input_takes_a_forest_longer_than_stated(tmp_path, target, optimize):
    random = np.random.default_rng(0)
    rows = random.standard_normal((400, 4)).astype(np.float32)
    forest = RandomForestClassifier(3, random_state=0).fit(rows, random.integers(3, size=len(rows)))
    manifest = canc.compile(forest, target, tmp_path / "forest", optimize=optimize).manifest
    machine = Emulator(tmp_path / "forest" / manifest["binary"], manifest["emulator"])
    deepest = watch_stacks(machine, "model_predict")
    with machine.counting("model_predict") as counts:
        for row in (*rows[:100], *np.frombuffer(random.bytes(1600), np.float32).reshape(-1, 4)):
            predict(machine, manifest["models"]["model"], row)
    assert max(counts["model_predict"]) <= manifest["cost"]["step_instructions_bound"]
    assert deepest["model_predict"] <= manifest["cost"]["stack_bytes"]


def test_a_count_above_a_bound_stops_the_build():
    with pytest.raises(BrokenBoundError, match="counted 11"):
        require_within_bounds({"stages": {"trees": {"instructions_bound": 10, "worst_instructions": 11}}})


def load_of(buses, ring=None, window=20_000, **settings):
    """For a step of 1,000 instructions and a scan of 50,000."""
    stages = {"rules": {}} | ({"images": {"window_instructions_bound": window}} if ring else {})
    poll = 50_000 + (window * ring.most_inferences if ring else 0)
    cost = {"step_instructions_bound": 1000, "poll_instructions_bound": poll, "stages": stages}
    budget = Budget.model_construct(**settings)
    named = {f"can{number}": Bus.model_construct(**bus) for number, bus in enumerate(buses)}
    add_load(cost, Demand(named, {"images": ring} if ring else {}), budget)
    enforce_load(cost, budget, "cortex-m7")
    return cost


def test_the_load_adds_up_buses_poll_and_windows():
    buses = [{"bit_rate": 470_000}, {"bit_rate": 500_000, "data_bit_rate": 1_600_000}]  # 100 us and 80 us a frame
    cost = load_of(buses, Ring(16, 10, 256, 0), clock=200_000_000, cycles_per_instruction=2)
    assert cost["load"]["frames_per_second"] == 22_500
    assert cost["load_share"] == pytest.approx((22_500 * 1000 + 10 * 50_000 + 2250 * 20_000) * 2 / 200e6)
    by_clock = load_of(buses, Ring(16, 10, 256, 10_000), clock=200_000_000)
    assert by_clock["load"]["windows"]["images"]["share"] == pytest.approx(10 * 20_000 * 2 / 200e6)


@pytest.mark.parametrize(
    ("ring", "settings", "message"),
    [
        (None, {"clock": 16_000_000}, r"about 131\.2%.*\nstep takes 125\.0%; 1,000 in `rules`.*\n.*clock of 21 MHz"),
        (None, {"clock": 32_000_000, "load": 0.5}, "50% is allowed"),
        (Ring(16, 1, 256, 0), {"clock": 100_000_000}, "`images` takes 400.0%\nraise its window's `stride`"),
        (Ring(240, 240, 256, 0), {"clock": 100_000_000}, "`images` would skip windows, as about 18 rows.*room for 14"),
    ],
)
def test_a_processor_that_cannot_keep_up_is_refused(ring, settings, message):
    with pytest.raises(BudgetError, match=message):
        load_of([{"bit_rate": 470_000}], ring, **settings)


def test_a_load_that_cannot_be_estimated_says_what_is_missing():
    assert "load" not in load_of([{}])
    assert load_of([{"bit_rate": 500_000}])["load"] == {"missing": ["`clock` in the `target` block"]}
    assert load_of([{"bit_rate": 500_000}, {}], clock=10**8)["load"] == {"missing": ["`bit_rate` in `bus can1`"]}
    with pytest.raises(BudgetError, match="cannot be checked without `bit_rate`"):
        load_of([{}], clock=10**8, load=0.5)


SPEC = """canspec 1
data {{ train = simulate(20 s, ecus = 2) }}
bus can0 {{ {bus} }}
detector rules = profile()
target cortex-m7 {{ {target} }}
"""


def test_a_spec_with_a_clock_and_a_bit_rate_gets_its_load(tmp_path):
    spec = tmp_path / "load.canspec"
    spec.write_text(SPEC.format(bus="bit_rate = 500 kbit/s", target="clock = 400 MHz, load = 50%"))
    summary = summarise(canc.build(spec, "cortex-m7", tmp_path / "fast"))
    assert re.search(r"at most [\d,]+ for a step.*Load +about [\d.]+% of 400 MHz.*estimate.*10,638 fr", summary, re.S)
    spec.write_text(SPEC.format(bus="bit_rate = 1 Mbit/s", target="clock = 8 MHz"))
    with pytest.raises(BudgetError, match="cannot keep up with 21,277 frames"):
        canc.build(spec, "cortex-m7", tmp_path / "slow")
    assert not (tmp_path / "slow").exists()


@pytest.mark.parametrize(
    ("bus", "target", "message"),
    [
        ("data_bit_rate = 2 Mbit/s", "", "needs `bit_rate`"),
        ("bit_rate = 2 Mbit/s, data_bit_rate = 500 kbit/s", "", "is below"),
        ("bit_rate = 500000", "", "needs a unit"),
        ("", "clock = 400 MB", "not a unit of a frequency"),
        ("", "load = 50%", "without `clock`"),
    ],
)
def test_mistaken_rates_are_reported(tmp_path, bus, target, message):
    (tmp_path / "wrong.canspec").write_text(SPEC.format(bus=bus, target=target))
    with pytest.raises(SpecError, match=message):
        canc.check(tmp_path / "wrong.canspec")


def test_a_network_in_software_floats_is_bounded_without_following_each_product(tmp_path):
    cost = canc.compile(mlp([64, 128, 64, 5]), "cortex-m0plus", tmp_path / "out").manifest["cost"]
    assert cost["step_instructions_bound"] >= cost["worst_instructions"] > 0
