"""The HTML pages of `canc eval` and `canc inspect`, as files and in a real browser."""

import base64
import hashlib
import html
import json
import re
from dataclasses import replace

import numpy as np
import pytest

import canc
from canc.inspection import sketch
from canc.thinning import Envelope, Spans
from canc_runtime import Frames, write_log
from canc_runtime.frames import SECOND
from tests import every_stage
from tests.browser import browser, tab  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore::canc_runtime.errors.Note")

MARKUP = "<a href='x'><b>%{x}&lt;"
SCRIPT = "</script><img src=x onerror=alert(1)>"
DBC = f"""VERSION ""
BO_ 256 ENGINE: 8 ECU
 SG_ speed : 0|16@1+ (0.5,0) [0|0] "{MARKUP}" ECU
"""
SPIKE_ROW = 3333


def charts(page):
    """Each chart's traces, by its title."""

    def array(entry):
        return np.frombuffer(base64.b64decode(entry["bdata"]), entry["dtype"]) if "bdata" in entry else entry

    found = re.findall(r'<figure aria-label="(.*?)">.*?application/json">(.*?)</script>', page.read_text())
    return {html.unescape(title): json.loads(text, object_hook=array)["data"] for title, text in found}


def rows(page):
    found = re.findall(r"<tr.*?</tr>", page.read_text().partition("<footer>")[0], re.DOTALL)
    return [[html.unescape(cell).strip() for cell in re.findall(r"<t[dh].*?>(.*?)</t[dh]>", row)] for row in found]


def shown(tab, page):  # noqa: F811
    """Opens the page, and gives the list to which its requests and console messages go."""
    noise = []
    tab.on("request", lambda request: request.url.startswith("data:") or noise.append(request.url))
    tab.on("console", lambda line: noise.append(line.text))
    tab.goto(page.as_uri())
    tab.wait_for_selector("body[aria-busy=false]")
    noise.remove(page.as_uri())
    assert tab.locator("main img, main a, svg a").count() == 0
    return noise


def engine(seconds=100):
    """A smooth signal with one labelled spike, and a counter in byte 4."""
    count = 100 * seconds
    data = np.zeros((count, 8), np.uint8)
    speed = (1000 + 900 * np.sin(np.arange(count) / 200)).astype("<u2")
    speed[SPIKE_ROW] = 4000
    data[:, :2], data[:, 4] = speed[:, None].view(np.uint8), np.arange(count) % 16
    label = np.arange(count) == SPIKE_ROW
    return Frames.of(np.arange(count) * 10_000, 0x100, data, label=label, classes=("normal", SCRIPT))


@pytest.fixture(scope="module")
def evaluated(tmp_path_factory):
    folder, frames = tmp_path_factory.mktemp("report"), every_stage.eventful_traffic()
    frames = frames[frames.time_us < frames.time_us[0] + 20 * SECOND]
    log = folder / f"{MARKUP}.csv"
    write_log(replace(frames, classes=("normal", MARKUP, SCRIPT, *frames.classes[3:])), log)
    (folder / "bad.log").write_text("no frames here\n")
    artifact = every_stage.built("x86-64")
    with pytest.raises(canc.CancError, match="1 of 2 logs failed") as partial:
        canc.eval(artifact, [log, folder / "bad.log"], report=folder / "page.html", jobs=1)
    return folder / "page.html", partial.value.result.to_json(), artifact, log


def test_the_figures_are_those_of_the_json(evaluated):
    page, report, artifact, log = evaluated
    table, drawn, detector = rows(page), charts(page), report["detector"]
    events, false = detector["events"], detector["false_alarms"]
    assert events["caught"]
    assert false["count"]
    assert f"It caught {events['caught']} of {events['count']} attack events" in page.read_text()
    assert [
        "per hour",
        *(f"{report[side]['false_alarms']['per_hour']:,.1f}" for side in ("detector", "baseline")),
    ] in table
    for truth, verdicts in detector["confusion"].items():
        assert [truth, *(f"{count:,}" for count in verdicts.values())] in table
    lanes = {trace.get("name"): len(trace["x"]) // 6 for trace in drawn["Attacks and alarms over time"]}
    assert lanes["caught"]
    assert bool(lanes["missed"]) == (events["caught"] < events["count"])
    assert sum("MISSED" in row for row in table) == events["count"] - events["caught"]
    shares = {trace["name"]: trace["x"] for trace in drawn["The share of frames decided by each stage"]}
    assert sorted(shares["alerted"][:-1]) == sorted(own["alerted"] for own in detector["stages"].values())

    assert [str(log), hashlib.sha256(log.read_bytes()).hexdigest()] in table
    assert any(artifact.manifest["digest"] in row for row in table)
    assert any(row[:2] == ["Flash, bytes", f"{artifact.manifest['cost']['flash_bytes']:,}"] for row in table)
    assert "1 log failed, and the figures cover only the others" in page.read_text()
    assert "too short to support a low rate" in page.read_text()
    assert all(f"<h3>{name}</h3>" in page.read_text() for name in ("trees: xgboost", "network: classify"))


@pytest.mark.parametrize(("stage", "built"), [("network", 0.5), ("images", 0.3), ("sampled", 0.5)])
def test_a_line_over_thresholds_goes_through_the_detector_as_built(evaluated, stage, built):
    page, report, _, _ = evaluated
    traces = {trace["name"]: trace for trace in charts(page)["Events caught against false alarms"]}
    line = traces[f"{stage}, by threshold"]
    (place,) = (n for n, text in enumerate(line["hovertext"]) if text.startswith(f"score above {built}<"))
    assert line["y"][place] == report["detector"]["events"]["share_caught"]
    assert line["x"][place] == pytest.approx(traces["detector"]["x"][0])
    assert line["x"] == sorted(line["x"], reverse=True)
    assert "trees, by threshold" not in traces


def test_the_evaluation_works_in_a_browser(evaluated, tab):  # noqa: F811
    noise = shown(tab, evaluated[0])
    assert tab.locator(".js-plotly-plot").count() == tab.locator(".chart").count() > 8
    assert MARKUP in tab.locator(".ytick").all_text_contents()

    def width():
        return tab.evaluate("(([low, high]) => high - low)(document.getElementById('timeline').layout.xaxis.range)")

    whole, plot = width(), tab.locator("#timeline .nsewdrag")
    plot.scroll_into_view_if_needed()
    box = plot.bounding_box()
    tab.mouse.move(box["x"] + box["width"] * 0.25, box["y"] + 50)
    tab.mouse.down()
    tab.mouse.move(box["x"] + box["width"] * 0.5, box["y"] + 50, steps=2)
    tab.mouse.up()
    assert width() == pytest.approx(whole / 4, rel=0.05)
    tab.get_by_role("button", name="Zoom", exact=True).and_(tab.locator("[data-from]")).first.click()
    assert width() == pytest.approx(evaluated[1]["logs"][0]["seconds"])
    assert not noise


def test_the_inspection_shows_a_spike_and_works_in_a_browser(tmp_path, command, tab):  # noqa: F811
    frames, page = engine(), tmp_path / "bus.html"
    write_log(frames, tmp_path / "a.csv")
    (tmp_path / "a.dbc").write_text(DBC)
    arguments = "--dbc", tmp_path / "a.dbc", "--bit-rate", 125_000, "--report", page, "--json"
    (bus,) = json.loads(command("inspect", tmp_path / "a.csv", *arguments).out)["logs"][0]["buses"]
    drawn = charts(page)
    low, high = (trace["y"] for trace in drawn["100 ENGINE"][:2])
    assert len(high) < len(frames) / 10
    assert (np.nanmin(low), np.nanmax(high)) == (bus["ids"][0]["signals"][0]["minimum"], 2000)
    assert np.nanargmax(high) == int(SPIKE_ROW / 100 / drawn["100 ENGINE"][0]["dx"])
    assert drawn["Load over time"][0]["y"].max() == pytest.approx(100 * bus["peak_load"])
    flips = drawn["How often each bit changes"][1]["customdata"]
    assert flips[32:40].tolist() == pytest.approx([0, 0, 0, 0, 1 / 8, 1 / 4, 1 / 2, 1], abs=1e-3)

    noise = shown(tab, page)
    assert any(MARKUP in text for text in tab.locator(".annotation").all_text_contents())
    assert SCRIPT in tab.locator(".tiles").inner_text()
    assert not noise


def test_signals_are_found_without_a_dbc_and_followed_past_the_first_batch(tmp_path, monkeypatch):
    monkeypatch.setattr(sketch, "BATCH_FRAMES", 2500)
    write_log(engine(40), tmp_path / "a.csv")
    canc.inspect(tmp_path / "a.csv", report=tmp_path / "bus.html")
    band = charts(tmp_path / "bus.html")["100"][1]
    assert np.argmax(band["y"]) == int(SPIKE_ROW / 100 / band["dx"])
    assert band["y"].max() == pytest.approx(np.sort(band["y"])[-2] * 4000 / 1900, rel=0.01)


def test_a_page_for_many_ids_is_bounded_and_says_so(tmp_path):
    rows_ = np.arange(24_000)
    write_log(Frames.of(rows_ * 500, rows_ % 2000, [0] * 8), tmp_path / "a.log")
    canc.inspect(tmp_path / "a.log", report=tmp_path / "bus.html")
    assert len(charts(tmp_path / "bus.html")) == 3 + sketch.MOST_IDS
    assert "Left out here and below: 1,744 IDs" in (tmp_path / "bus.html").read_text()


@pytest.mark.parametrize("seed", range(5))
def test_thinning_loses_no_moment_and_no_extreme(seed):
    random = np.random.default_rng(seed)
    time_us = random.choice([1, 1, 50, 10 ** (seed + 2)], 3000).cumsum()
    values = random.standard_cauchy((len(time_us), 2))
    spans, envelope = Spans.of([], [], 20), Envelope(2, 64, 1)
    for part in np.array_split(np.arange(len(time_us)), 7):
        spans = spans.with_moments(time_us[part], 20)
        envelope.add(time_us[part], values[part])
    holder = np.searchsorted(spans.start_us, time_us, "right") - 1
    assert len(spans) <= 20
    assert (holder >= 0).all()
    assert (time_us <= spans.end_us[holder]).all()
    assert np.bincount(holder).tolist() == spans.count.tolist()
    bins = time_us // envelope.width_us
    assert envelope.used == bins[-1] + 1 > 32
    for number in np.unique(bins):
        assert (envelope.low[number] == values[bins == number].min(axis=0)).all()
        assert (envelope.high[number] == values[bins == number].max(axis=0)).all()


def test_a_report_never_takes_a_logs_name(tmp_path, command):
    for name in "ab":
        (tmp_path / f"{name}.log").write_text("(1.0) can0 100#00\n")
    refused = command("inspect", "--report", tmp_path / "a.log", tmp_path / "b.log", status=2)
    assert "must end in .html" in refused.err
    assert (tmp_path / "a.log").read_text().startswith("(1.0)")


def test_a_model_on_tables_has_its_own_page(tmp_path, command, write_spec):
    table, page = tmp_path / "rows.csv", tmp_path / "page.html"
    table.write_text("size,label\n" + "".join(f"{n % 10},{'scan' if n % 10 > 6 else 'normal'}\n" for n in range(200)))
    spec = write_spec(
        'data { train = table("rows.csv") }\ndetector trees = columns() |> xgboost(rounds = 3, depth = 1)'
    )
    artifact = canc.build(spec, output=tmp_path / "model")
    finished = command("eval", artifact.folder, table, "--json", "--report", page)
    assert ["scan", *map(str, json.loads(finished.out)["confusion"]["scan"].values())] in rows(page)
    assert all("was trained on" in text for text in (finished.err, page.read_text()))
    assert "Attacks and alarms over time" not in charts(page)
    # After its last round, the curve is the compiled model's own loss. The split keeps the pattern of the rows.
    sizes = np.arange(10)
    loss = -np.log(artifact.predict(sizes[:, None])[sizes, (sizes > 6).astype(int)]).mean()
    assert charts(page)["Training curve"][0]["y"][-1] == pytest.approx(loss, rel=0.01)
