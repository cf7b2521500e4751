"""The protocol stage, on synthetic diagnostic and J1939 traffic with known right answers."""

import json
import warnings

import numpy as np
import pytest
from test_losses import overruns, said

import canc
from canc.detector import Detector
from canc.language.cascade import Line
from canc.language.messages import MessageBlock
from canc.operators.protocols import JudgeProtocols
from canc.package.host import HostDetector
from canc.rule_stage import RuleContext
from canc.traffic.capture import Capture
from canc_runtime import Frames, read_log, write_log
from canc_runtime.errors import Note
from canc_runtime.events import NO_STAGE
from canc_runtime.frames import ERROR, EXTENDED, FD, REMOTE, SECOND

MS = 1000
CAR, TRUCK = 0, 1
BUSES = ("car", "truck")
ENGINE, GEARBOX, BRAKES, STRANGER = 0x00, 0x03, 0x0B, 0x77
ENGINE_NAME, OTHER_NAME = "3930200100000010", "0100200100000010"
SPEC = """canspec 1
data {{ train = "{log}" }}
detector protocol = protocols({arguments})
cascade {{
  protocol: alert if broken
  protocol: pass if clean
}}
"""


def traffic(*sent, bus=CAR, start=SECOND, gap=20 * MS, flags=0):
    """Frames from (ID, hex payload) pairs. Past each length the buffer holds a service that must not be read."""
    payloads = [bytes.fromhex(payload) for _, payload in sent]
    ids, lengths = np.array([id for id, _ in sent]), np.array([len(payload) for payload in payloads])
    return Frames.of(
        start + gap * np.arange(len(sent)),
        ids,
        [list(payload.ljust(64, b"\x22")) for payload in payloads],
        length=lengths,
        flags=(ids > 0x7FF) * EXTENDED | (lengths > 8) * FD | flags,
        bus=bus,
        buses=BUSES,
    )


def merged(*parts):
    return Frames.concatenate(parts).sorted_by_time()


def control(source, destination, *fields, group=0xFECA):
    return 0x1CEC0000 | destination << 8 | source, (bytes(fields) + group.to_bytes(3, "little")).hex()


def announce(source, size, packets=None, destination=0xFF):
    kind, packets = 32 if destination == 0xFF else 16, -(-size // 7) if packets is None else packets
    return control(source, destination, kind, size & 0xFF, size >> 8, packets, 0xFF)


def clear_to_send(count, first):
    return control(GEARBOX, ENGINE, 17, count, first, 0xFF, 0xFF)


def packets(source, numbers, destination=0xFF):
    return [(0x1CEB0000 | destination << 8 | source, f"{number:02x}" + "00" * 7) for number in numbers]


def broadcast(source, count):
    return [announce(source, 7 * count - 2), *packets(source, range(1, count + 1))]


def claim(address, name):
    return 0x18EEFF00 | address, name


RTS = announce(ENGINE, 26, destination=GEARBOX)
CONNECTION = [
    RTS,
    clear_to_send(2, 1),
    *packets(ENGINE, [1, 2], GEARBOX),
    clear_to_send(0, 0xFF),
    clear_to_send(3, 2),  # asks for one again
    *packets(ENGINE, [2, 3, 4], GEARBOX),
    control(GEARBOX, ENGINE, 19, 26, 0, 4, 0xFF),
]
READ_VIN = [
    (0x7E0, "0322f190"),
    (0x7E8, "101462f190313233"),
    (0x7E0, "300000"),
    (0x7E8, "2134353637383930"),
    (0x7E8, "2231323334353637"),
]
ORDINARY = {
    0x100: "00",
    0x200: "0106",
    0x201: "0146",
    0x210: "022201",
    0x211: "026205",
    0x730: "0210030000000000",
    0x731: "2100000000000000",
    0x7E5: "9900000000000000",
}


def training():
    groups = (0x0CF00400 | ENGINE, 0x18F00500 | GEARBOX, 0x18FEBF00 | BRAKES)
    return merged(
        *(traffic(*[sent] * 100, start=sent[0], gap=100 * MS) for sent in ORDINARY.items()),
        traffic(*[(0x1E340000, "00"), (0x0618A001, "00")] * 50, start=0, gap=100 * MS),
        traffic(*[(0x640, "0322f190"), (0x648, "0462f19001")] * 5, (0x7E0, "022701"), (0x7E8, "037f2733")),
        traffic(*[(0x750, "023e80")] * 4, gap=2 * SECOND),
        traffic(*[(id, "00" * 8) for id in groups] * 100, bus=TRUCK, start=0, gap=33 * MS),
        traffic(claim(ENGINE, ENGINE_NAME), bus=TRUCK, start=5),
    )


def build(folder, target="x86-64", arguments="", frames=None):
    write_log(training() if frames is None else frames, folder / "train.csv")
    (folder / "a.canspec").write_text(SPEC.format(log="train.csv", arguments=arguments))
    with warnings.catch_warnings(action="ignore", category=Note):
        return canc.build(folder / "a.canspec", target, folder / "out")


@pytest.fixture(scope="module", params=["x86-64", "cortex-m7"])
def detector(request, tmp_path_factory):
    return build(tmp_path_factory.mktemp("protocols"), request.param)


def outcomes(detector, frames):
    """A letter a frame: alerted, passed, or left to later stages."""
    result = detector.run(frames)
    return "".join(np.where(result.alerted, "A", np.where(result.stage == NO_STAGE, "-", "p")))


@pytest.mark.parametrize(
    "sent",
    [
        READ_VIN,
        READ_VIN[3:],  # the capture starts in the middle
        [(0x7DF, "02010c0000000000"), (0x7E8, "04410c1af8"), (0x7DF, "0103")],
        [(0x18DB33F1, "023e80"), (0x18DA10F1, "03190208"), (0x18DAF110, "037f1978")],
        [(0x7E0, "100922f190f191f1"), (0x7E8, "310000"), (0x7E8, "300000"), (0x7E0, "2192f193")],
        [(0x7E0, "000922f190f191f192f19300")],
        [(0x7E8, "1000000010006201" + "00" * 56), (0x7E8, "21" + "00" * 63)],
        [(0x7E8, "1fff620100000000"), *((0x7E8, f"2{n % 16:x}" + "00" * 7) for n in range(1, 586))],
        [(0x640, "0322f191"), (0x648, "037f2231"), (0x750, "023e00")],
    ],
)
def test_reading_passes(detector, sent):
    assert outcomes(detector, traffic(*sent, gap=250)) == "p" * len(sent)


@pytest.mark.parametrize(
    ("id", "payload", "message"),
    [
        (0x7E0, "021002", "session_control is not on the allow list; the request is 0x10"),
        (0x7DF, "021101", "ecu_reset"),
        (0x7DF, "0104", "obd_clear_dtcs"),
        (0x7E0, "022701", "security_access"),  # the training data holds this very request
        (0x18DA10F1, "042ef19001", "write_data"),
        (0x18DB33F1, "03280301", "communication_control"),
        (0x640, "052f01020301", "io_control"),
        (0x750, "043101ff00", "routine_control"),
        (0x7E1, "100b340044000000", "request_download"),
        (0x7E1, "00092ef19000000000000000", "write_data"),
        (0x7E1, "1000000010003601", "transfer_data"),
        (0x7E0, "01ba", "an unknown service; it is 0xba"),
        (0x7E0, "025003", "a response on an ID for requests; its service is 0x50"),
        *(
            (0x7E0, payload, "a malformed ISO-TP frame")
            for payload in ("", "01", "0022", "0322f1", "0822f19000000000", "101422f190", "100322f190000000", "21")
        ),
        *(
            (0x7E0, payload, "a malformed ISO-TP frame")
            for payload in ("3000", "330000", "4022", "0322f190" + "00" * 8, "000b22" + "00" * 9, "1000000000202200")
        ),
    ],
)
def test_the_rest_alarms(detector, id, payload, message):
    result = detector.run(traffic((id, payload)))
    (alarm,) = result.alarms
    assert (result.alerted.all(), alarm.stage, alarm.rule, int(alarm.id, 16)) == (True, "protocol", "diagnostic", id)
    assert alarm.message.startswith(message)


def test_a_refused_request_is_blamed_to_its_last_frame(detector):
    write = [(0x7E0, "100f2ef190000000"), (0x7E8, "300000"), (0x7E0, "21" + "00" * 7), (0x7E0, "220000")]
    assert outcomes(detector, traffic(*write, (0x7E8, "036ef190"), *READ_VIN)) == "ApAAp" + "ppppp"


def test_other_frames_are_left_to_later_stages(detector):
    assert outcomes(detector, traffic(*ORDINARY.items(), (0x7DE, "021002"), (0x7F0, "021002"))) == "-" * 10
    assert outcomes(detector, traffic((0x7E0, "021002"), flags=EXTENDED)) == "-"
    assert outcomes(detector, traffic((0x7E0, "021002"), flags=ERROR)) == "-"
    assert outcomes(detector, traffic((0x7E0, "023e00"), flags=REMOTE)) == "A"
    # 29-bit IDs alone do not make a bus J1939.
    assert outcomes(detector, traffic(announce(ENGINE, 900, 2), claim(STRANGER, OTHER_NAME))) == "--"


def test_floods_of_allowed_frames_alarm(detector):
    assert outcomes(detector, traffic(*[(0x7DF, "02010c")] * 600, gap=6 * MS)) == "p" * 600
    assert outcomes(detector, traffic(*[(0x7DF, "02010c")] * 210, gap=MS)) == "p" * 200 + "A" * 10
    (alarm,) = detector.run(traffic(*[(0x7E8, "03410c00")] * 1100, gap=250)).alarms
    assert (alarm.rule, alarm.observed, alarm.limit) == ("rate", 1001, 1000)
    assert outcomes(detector, traffic(*[(0x7E0, "2500")] * 12)) == "p" * 8 + "A" * 4


@pytest.mark.parametrize(
    "sent",
    [
        broadcast(ENGINE, 255),
        broadcast(ENGINE, 200)[50:],
        CONNECTION * 20,
        CONNECTION[3:] + CONNECTION,
        [frame for pair in zip(broadcast(ENGINE, 3), broadcast(BRAKES, 3), strict=True) for frame in pair] * 20,
        [RTS, control(GEARBOX, ENGINE, 255, 1, 0xFF, 0xFF, 0xFF)] * 20,
        [RTS, control(ENGINE, GEARBOX, 255, 3, 0xFF, 0xFF, 0xFF)] * 20,
        [claim(ENGINE, ENGINE_NAME), claim(BRAKES, OTHER_NAME), claim(BRAKES, OTHER_NAME), claim(0xFE, OTHER_NAME)],
    ],
)
def test_sound_j1939_passes(detector, sent):
    assert outcomes(detector, traffic(*sent, bus=TRUCK)) == "p" * len(sent)


def test_a_logger_that_loses_frames_raises_no_alarm(detector):
    sessions = (broadcast(ENGINE, 2) + CONNECTION + broadcast(ENGINE, 9) + READ_VIN) * 300
    frames = traffic(*sessions, bus=TRUCK, gap=50 * MS)
    assert set(outcomes(detector, frames[np.random.default_rng(0).random(len(frames)) > 0.05])) == {"p"}


@pytest.mark.parametrize(
    ("sent", "rule", "message"),
    [
        ([announce(ENGINE, 900, 2)], "transport", "the announced size does not fit the packet count: 900, limit 14"),
        ([announce(ENGINE, 9, 255)], "transport", "the announced size does not fit"),
        ([announce(ENGINE, 1786, 255)], "transport", "the announced size does not fit"),
        ([control(ENGINE, 0xFF, 16, 9, 0, 2, 0xFF)], "transport", "a request to send has the global destination"),
        ([control(ENGINE, 0xFF, 99, 0, 0, 0, 0)], "transport", "an unknown control byte: 99"),
        ([(RTS[0], "10")], "transport", "bytes in a transport frame: 1, limit 8"),
        (
            [*broadcast(ENGINE, 2), *packets(ENGINE, [3])],
            "transport",
            "a packet number outside the session: 3, limit 2",
        ),
        (packets(ENGINE, [0]), "transport", "a packet number outside the session: 0"),
        (
            [RTS, clear_to_send(255, 6)],
            "transport",
            "a clear to send asks for a packet outside the session: 6, limit 4",
        ),
        (packets(ENGINE, [1, 2] * 8 + [1]), "transport", "packets repeated or without a session: 9, limit 8"),
        ([announce(ENGINE, 20), *packets(ENGINE, [1] * 10)], "transport", "packets repeated or without a session"),
        ([RTS] * 10, "transport", "sessions announced again before any data"),
        ([announce(ENGINE, 20, destination=to) for to in range(41)], "transport", "sessions announced with no room"),
        ([RTS, *[clear_to_send(0, 0xFF)] * 3001], "transport", "milliseconds that the session has been held open"),
        ([claim(ENGINE, OTHER_NAME)], "address_claim", "the address is claimed under another NAME"),
        ([claim(BRAKES, OTHER_NAME), claim(BRAKES, ENGINE_NAME)], "address_claim", "the address is claimed under"),
        ([claim(BRAKES, "00" * 8)], "address_claim", "the address is claimed under another NAME"),
        ([claim(STRANGER, OTHER_NAME)], "address_claim", "a claim to an address that training never showed: 119"),
        ([claim(ENGINE, ENGINE_NAME[:8])], "address_claim", "bytes in an address claim: 4, limit 8"),
        ([claim(ENGINE, ENGINE_NAME)] * 21, "address_claim", "address claims in a second: 21, limit 20"),
    ],
)
def test_broken_j1939_alarms_on_its_last_frame(detector, sent, rule, message):
    result = detector.run(traffic(*sent, bus=TRUCK))
    (alarm,) = result.alarms
    assert (np.flatnonzero(result.alerted).tolist(), alarm.rule, alarm.bus) == ([len(sent) - 1], rule, "truck")
    assert alarm.message.startswith(message)


def test_sessions_time_out(detector):
    unanswered = [announce(ENGINE, 20, destination=to) for to in range(100)]
    assert set(outcomes(detector, traffic(*unanswered, bus=TRUCK, gap=100 * MS))) == {"p"}
    assert set(outcomes(detector, traffic(*[RTS] * 20, bus=TRUCK, gap=1250 * MS))) == {"p"}
    assert outcomes(detector, traffic(*broadcast(ENGINE, 10), bus=TRUCK, gap=2 * SECOND)) == "p" * 9 + "AA"


def test_a_stranger_s_sessions_are_left_to_later_stages(detector):
    assert outcomes(detector, traffic(*broadcast(STRANGER, 2), announce(STRANGER, 900, 2), bus=TRUCK)) == "---A"


def test_the_arguments_set_the_allow_list_the_ids_and_the_rate(tmp_path):
    arguments = "allow = [read_data, 0xBA, service(session_control, [1, 3])], ids = [0x123, 0x14DA11F1], rate = 5/s"
    detector = build(tmp_path, arguments=arguments)
    sent = [(0x123, request) for request in ("021003", "021083", "021002", "0110", "01ba", "01fa", "023e00")]
    assert outcomes(detector, traffic(*sent, (0x14DA11F1, "021101"), gap=SECOND)) == "ppAAppAA"
    assert detector.run(traffic((0x123, "021082"))).alarms[0].message.endswith("the request is 0x1002")
    assert outcomes(detector, traffic(*[(0x7E0, "0322f190")] * 6)) == "pppppA"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("allow = [read_dat]", "there is no service `read_dat`"),
        ("allow = [0x62]", "0x62 is a response"),
        ("allow = [300]", "this must be a service"),
        ("allow = [service(read_data, 1)]", "`read_data` has no sub-function"),
        ("rate = 1/h", "`rate` lies between"),
    ],
)
def test_mistakes_are_reported_before_training(tmp_path, command, arguments, message):
    (tmp_path / "train.csv").touch()
    (tmp_path / "a.canspec").write_text(SPEC.format(log="train.csv", arguments=arguments))
    assert message in command("check", tmp_path / "a.canspec", status=2).err


def test_a_tester_in_the_training_data_is_noted_once_even_from_the_cache(tmp_path, command):
    build(tmp_path)
    finished = command("build", tmp_path / "a.canspec", "-o", tmp_path / "again")
    assert "taken from the cache" in finished.err
    assert finished.err.count("on car 7E0 (security_access is not on the allow list), which is not learned") == 1


def test_labelled_attacks_teach_nothing_and_a_careless_ecu_is_excused(tmp_path):
    attack = traffic(claim(ENGINE, OTHER_NAME), bus=TRUCK)
    attack = Frames.of(**vars(attack) | {"label": 1, "classes": ("normal", "spoof")})
    careless = traffic(announce(BRAKES, 20, 9), bus=TRUCK)
    detector = build(tmp_path, frames=merged(training(), attack, careless))
    assert outcomes(detector, merged(attack, careless, traffic(announce(ENGINE, 20, 9), bus=TRUCK))) == "ApA"


def stream(id, bus=CAR):
    return int(traffic((id, ""), bus=bus).stream[0])


def test_waivers_and_claimed_streams():
    messages = {
        stream(0x7E0): MessageBlock(waive=["diagnostic"], reason="the workshop"),
        stream(0x7DF): MessageBlock(waive=["rate"], reason="a dongle"),
        stream(0x7E6): MessageBlock(event_driven=True),
        stream(RTS[0], TRUCK): MessageBlock(waive=["transport"], reason="an old ECU"),
        stream(0x18EEFF77, TRUCK): MessageBlock(waive=["address_claim"], reason="a trailer"),
    }
    learned = JudgeProtocols().fit([Capture("train", training())], RuleContext(messages=messages))
    cascade = [Line("protocol", "alert"), Line("protocol", "pass")]
    host = HostDetector(Detector(BUSES, {"protocol": learned}, cascade=cascade))
    assert not learned.notes
    assert outcomes(host, traffic(*((id, "021101") for id in (0x7E0, 0x7E1, 0x7DF, 0x7E6)))) == "pAA-"
    assert set(outcomes(host, traffic(*[(0x7DF, "02010c")] * 300, gap=MS))) == {"p"}
    sent = [announce(ENGINE, 900, 2, GEARBOX), claim(STRANGER, OTHER_NAME), announce(ENGINE, 900, 2)]
    assert outcomes(host, traffic(*sent, bus=TRUCK)) == "ppA"

    ids = [*range(0x630, 0x800), 0x18DA10F1, 0x1CDA10F1, 0x1CEBFF00, 0x1CECFF03, 0x1CECFF77, 0x1CEDFF00, 0x18EEFF42]
    for bus in (CAR, TRUCK):
        decided = outcomes(host, traffic(*((id, announce(0, 9)[1]) for id in ids), bus=bus))
        assert [learned.claims(stream(id, bus)) for id in ids] == [outcome != "-" for outcome in decided]


def test_a_profile_takes_what_is_left_and_a_spec_can_waive(tmp_path, write_spec):
    write_log(training(), tmp_path / "train.csv")
    spec = write_spec(
        """data { train = "train.csv" }
        message 0x7E1 { bus = "car", waive = [diagnostic], reason = "the workshop" }
        detector protocol = protocols()
        detector rules = profile()
        cascade { protocol: alert if broken, protocol: pass if clean, rules: alert if broken }"""
    )
    with warnings.catch_warnings(action="ignore", category=Note):
        detector = canc.build(spec, "x86-64", tmp_path / "out")
    sent = traffic((0x7E2, "0322f190"), (0x7E1, "021101"), (0x7E2, "021101"), (0x555, "00"), start=5 * SECOND)
    alarms = detector.run(merged(training(), sent)).alarms
    assert [(alarm.id, alarm.rule) for alarm in alarms] == [
        ("7E0", "diagnostic"),
        ("7E2", "diagnostic"),
        ("555", "unknown_id"),
    ]
    learned = json.loads((detector.folder / "profiles/rules.json").read_text())["messages"]
    assert {message["id"] for message in learned} & {"640", "750", "7E0", "7E5", "730"} == {"7E5", "730"}


def test_ordinary_frames_skip_the_rules(tmp_path):
    detector = build(tmp_path, "cortex-m7")
    sent = [(0x100, "00"), (0x0CF00400, "00"), (0x7E0, "023e00")]
    with detector.machine.counting("detector_step") as counts:
        detector.run(traffic(*sent, bus=TRUCK))
    standard, extended, diagnostic = counts["detector_step"]
    assert max(standard, extended) < 100 < diagnostic  # the whole step, with its clock and its verdict


def test_a_real_truck_is_recognised_and_quiet(shared, tmp_path):
    with warnings.catch_warnings(action="ignore", category=Note):
        drive = Capture("drive", read_log(shared / "vehicles/j1939/drive.mf4"))
    detector = build(tmp_path, frames=drive.part(0, 0.7).frames)
    buses = json.loads((detector.folder / "profiles/protocol.json").read_text())["buses"]
    assert {bus["name"]: bool(bus["j1939"]) for bus in buses} == {"can1": True, "can9": False}
    found = outcomes(detector, drive.frames)
    assert (found.count("A"), found.count("p")) == (0, np.count_nonzero(drive.frames.id >> 16 == 0x18DA))


def test_a_session_may_end_and_another_begin_in_an_overrun(detector):
    frames = traffic(*broadcast(ENGINE, 3)[:2], *broadcast(ENGINE, 9)[5:], bus=TRUCK)
    assert said(detector.run(frames)) == ["transport"]
    assert said(detector.run(merged(frames, overruns([frames.time_us[2] - 1], bus=TRUCK, buses=BUSES)))) == ["overrun"]
