import hashlib

import pytest

import canc
from canc.cli import main

SPEC = """canspec 1
data { train = [simulate(10 s, 1),  # first
                simulate(10 s, seed = 2)] }
detector rules = profile()
detector trees = fields(id) |> xgboost(5, learning_rate = range(0.1, 0.5, default = 0.2),)
detector net = fields(id) |> window(4) |> classify([dense(8), attention, dense(4)])
message 0x1A0 {
}
cascade { trees: alert if score > auto }
target cortex-m7 { flash = 64 KiB }  # no line end"""

pytestmark = pytest.mark.filterwarnings("ignore:until `canc tune`")


@pytest.fixture
def path(tmp_path):
    (tmp_path / "a.canspec").write_text(SPEC)
    return tmp_path / "a.canspec"


@pytest.mark.parametrize(
    ("name", "value", "old", "new"),
    [
        ("trees.rounds", 7, "xgboost(5,", "xgboost(7,"),
        ("DEPTH", "3", "0.2),)", "0.2), depth = 3,)"),
        ("trees.learning_rate", 0.25, "range(0.1, 0.5, default = 0.2)", "0.25"),
        ("rules.profile.startup", "1s", "profile()", "profile(startup = 1s)"),
        ("net.dense#2.units", "0x10", "dense(4)", "dense(0x10)"),
        ("attention.size", "2", "attention", "attention(size = 2)"),
        ("data.simulate#1.seed", "9", "10 s, 1)", "10 s, 9)"),
        ("416.event_driven", True, "{\n}", "{\nevent_driven = True}"),
        ("0x1a0.reason", '"a # b, }"', "{\n}", '{\nreason = "a # b, }"}'),
        ("trees.alert", "90%", "auto", "90%"),
        ("flash", "1 MiB", "64 KiB", "1 MiB"),
        ("ram", "8 KiB", "64 KiB", "64 KiB, ram = 8 KiB"),
        ("false_alarms", "2/h", "line end", "line end\nalarm { false_alarms = 2/h }\n"),
        ("cortex-m4.ram", "8 KiB", "line end", "line end\ntarget cortex-m4 { ram = 8 KiB }\n"),
    ],
)
def test_an_override_is_the_edit_that_a_person_would_make(path, name, value, old, new):
    spec = canc.check(path, set={name: value})
    assert (spec.source, spec.overrides) == (SPEC.replace(old, new), {name: str(value)})
    assert path.read_text() == SPEC


def test_overrides_add_up_and_reach_the_checked_spec(path):
    first = canc.check(path, set={"build.seed": 3, "prefix": '"p"', "net.layers": "[dense(2)]", "net.units": 6})
    spec = canc.check(first, set={"depth": 2})
    assert (spec.build.seed, spec.build.prefix, spec.declared["trees"].steps[-1].depth) == (3, "p", 2)
    assert [layer.units for layer in spec.declared["net"].steps[-1].layers] == [6]
    assert list(spec.overrides) == ["build.seed", "prefix", "net.layers", "net.units", "depth"]
    assert spec.origin()["spec"] == hashlib.sha256(spec.source.encode()).hexdigest()
    assert spec.origin()["spec"] != canc.check(path).origin()["spec"]


# @ marks where the diagnostic must point.
@pytest.mark.parametrize(
    ("override", "cause", "suggestion"),
    [
        ("@trees.deph=3", "no setting or argument", "did you mean `depth`"),
        ("@tres.depth=3", "no setting or argument", "did you mean `trees.depth`"),
        ("@seed=3", "fits 3 places", "data.simulate#2.seed, build.seed"),
        ("@net.units=3", "fits 2 places", "net.dense#1.units"),
        ("depth=@0", "out of range", "1"),
        ("flash=@64", "needs a unit", "64 KiB"),
        ("net.layers=[dense(2), @rellu]", "must be a layer", "did you mean `relu`"),
        ("@cortex-m4.load=50%", "without `clock`", "400 MHz"),
        ("train=logs@/*.log", "unexpected", "--set 'train=\"logs/*.log\"'"),
        ("trees.alert=@a |> b", "unexpected `|>`", "plainer"),
        ("depth=3@, rounds = 1", "unexpected `,`", "expected"),
        ("depth=3@) |> forest(", "", ""),
        ("flash=1 MiB @} build { seed = 1", "unexpected `}`", "expected"),
        ("depth=3@\ndetector b = profile()", "cannot hold", "remove"),
        ("depth=3@\rdetector b = profile()", "cannot hold", "remove"),
        ("depth=3 @# the rest", "comment", "quotes"),
        ('prefix=@"a', "never closed", '"'),
    ],
)
def test_a_mistake_points_into_its_override(path, capsys, override, cause, suggestion):
    assert main(["check", str(path), "--set", "rounds=60", "--set", override.replace("@", "")]) == 2
    report = capsys.readouterr().err
    assert report.count("error:") == 1
    assert cause in report
    assert suggestion in report
    assert report.startswith(
        f"--set:1:{override.index('@') + 1}: error: " if cause and "*" not in override else "--set"
    )


def test_mistakes_in_the_file_keep_their_places(path):
    path.write_text(SPEC.replace("profile()", "profil()"))
    with pytest.raises(canc.SpecError) as error:
        canc.check(path, set={"train": "simulate(5 s)", "load": "50%"})
    own, caused = (line for line in str(error.value).splitlines() if "error:" in line)
    assert own == f"{path}:4:18: error: there is no operator `profil`"
    assert caused.startswith(f"{path}:10:1: error: ")
    assert caused.endswith("without `clock`, with --set train=simulate(5 s) --set load=50%")


def test_an_artifact_says_what_was_overridden_and_holds_the_text_that_was_built(tmp_path):
    path = tmp_path / "a.canspec"
    path.write_text("canspec 1\ndata { train = simulate(5 s, ecus = 1) }\ndetector rules = profile()\n")
    assert main(["build", str(path), "--set", "margin=2", "-qo", str(tmp_path / "out")]) == 0
    sources, held = canc.load(tmp_path / "out").manifest["sources"], (tmp_path / "out/spec.canspec").read_bytes()
    assert held.endswith(b"profile(margin = 2)\n")
    assert (sources["overrides"], sources["spec"]) == ({"margin": "2"}, hashlib.sha256(held).hexdigest())


def test_a_specs_own_record_is_not_renewed_with_overrides(path, capsys):
    assert main(["test", str(path), "--update", "--set", "depth=2"]) == 2
    assert "name another with --record" in capsys.readouterr().err
