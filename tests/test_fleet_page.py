"""The operator's page, in a real browser against a real server."""

import pytest

from canc_fleet import messages as m
from canc_runtime.packs import PrivateKey
from tests.browser import browser, tab  # noqa: F401
from tests.fleet import LAYOUT, VARIANT, in_thread, report, signed_pack

expect = pytest.importorskip("playwright.sync_api").expect


def markup(field):
    return f"""</td>"'><img class=planted src=x onerror=alert(1)><script>alert(2)</script>{field}"""


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with in_thread(tmp_path_factory.mktemp("fleet")) as served:
        yield served


@pytest.fixture
def page(tab):  # noqa: F811
    return tab


def sign_in(page, fleet):
    page.goto(fleet.url)
    page.get_by_label("Operator's token").fill(fleet.operator)
    page.keyboard.press("Enter")
    expect(page.locator("main")).to_be_visible()


def propose(fleet, name, **fields):
    text = f'cansig 1\nsignature "{name}" {{ class = spoof, id = 1 }}'
    given = {"variant": VARIANT, "name": name, "label": "spoof", "text": text, "patterns": 1}
    return fleet.call(m.PROPOSE, given | fields).number


def test_what_a_terminal_says_stays_text(page, fleet):
    token = fleet.enrol("liar")
    event = {field: markup(field) for field in ("rule", "bus", "name", "stage", "verdict", "unit", "message")}
    lie = report("r1", **event)
    lie["frames"][0]["bus"] = markup("frame")
    fleet.call(m.UPLOAD_REPORTS, {"reports": [lie]}, token=token)
    status = {"layout": LAYOUT, "refusal": markup("refusal") + "\u202e" + "w" * 800, "software": markup("software")}
    fleet.call(m.CHECK_IN, status, token=token)
    evidence = [each.number for each in fleet.every(m.LIST_REPORTS)]
    number = propose(fleet, markup("candidate"), label=markup("label"), note=markup("note"), reports=evidence)
    fleet.call(m.DECIDE, {"state": "live", "reason": markup("reason")}, number=number)
    key = PrivateKey()
    fleet.call(m.SET_KEYS, {"keys": [key.public.hex()]}, variant=VARIANT)
    fleet.call(m.PUBLISH, signed_pack(key, 1, names=[markup("released")]), variant=VARIANT)

    addresses = []
    page.on("request", lambda request: addresses.append(request.url))
    sign_in(page, fleet)
    page.get_by_role("button", name="Approved").click()
    page.evaluate("document.querySelectorAll('details').forEach((details) => (details.open = true))")
    expect(page.get_by_role("heading", name="History")).to_be_visible()
    shown = page.locator("main").inner_text()
    of_terminal = [*event.keys() - {"unit"}, "frame", "refusal", "software"]  # the unit is not shown
    assert not [f for f in [*of_terminal, "candidate", "label", "note", "reason", "released"] if markup(f) not in shown]
    assert "\\u{202e}" in shown
    assert page.locator(".planted, body script").count() == 0
    assert all(address.startswith(fleet.url) and fleet.operator not in address for address in addresses)
    assert page.context.cookies() == []
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_decisions_by_keyboard_and_mouse_reach_the_server(page, fleet):
    good, bad, unsure = (propose(fleet, name) for name in ("good", "bad", "unsure"))
    sign_in(page, fleet)

    def card(number):
        return page.get_by_role("article", name=f"Candidate {number}", exact=True)

    card(bad).get_by_placeholder("Reason").fill("too wide")
    for key in ("Tab", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("status")).to_have_text(f"#{bad} is now rejected.")
    card(unsure).get_by_role("button", name="Approve as shadow").click()
    expect(page.locator("#awaiting")).to_contain_text(f"add shadow #{unsure} unsure")
    card(good).get_by_role("button", name="Approve", exact=True).click()
    expect(page.locator("#awaiting")).to_contain_text(f"add live #{good} good")
    assert [fleet.call(m.GET_CANDIDATE, number=n).state for n in (good, bad, unsure)] == ["live", "rejected", "shadow"]
    assert "too wide" in list(fleet.every(m.LIST_HISTORY, candidate=bad))[-1].detail


def test_signing_in_and_finding_one_of_a_thousand_terminals(page, fleet):
    def terminals(route):
        first = 500 * ("cursor" in route.request.url)
        items = [
            m.Terminal(
                name=f"car-{number}",
                variant=VARIANT,
                enrolled_at=1,
                revoked=False,
                seen_at=1,
                status=m.CheckIn(layout=LAYOUT, loaded=(0, 0, 9 if number == 777 else 10)),
                reports=0,
                release=None,
                newest=(0, 0, 10),
            ).model_dump()
            for number in range(first, first + 500)
        ]
        route.fulfill(json={"items": items, "next": None if first else 500})

    page.route("**/api/v1/terminals?*", terminals)
    page.goto(fleet.url)
    page.get_by_label("Operator's token").fill(fleet.enrol("no-operator"))
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("not an operator's token")
    page.get_by_label("open its file").set_input_files(fleet.operator_file)
    rows = page.locator("#terminals tbody tr")
    expect(rows.first).to_contain_text(f"car-777{VARIANT}behind0.0.9 → 0.0.10")
    page.locator("#terminals").get_by_role("button", name="Next").click()
    expect(page.locator("#terminals")).to_contain_text("21 to 40 of 1,000")
    page.get_by_label("Find a terminal").fill("car-999")
    expect(rows).to_have_count(1)
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Operator's token")).to_be_visible()
    assert page.evaluate("sessionStorage.length + localStorage.length") == 0
