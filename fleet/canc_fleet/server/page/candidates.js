// Candidates, with their evidence, their history and the operator's decision.

import { reportTable } from "./alarms.js";
import { get, getAll, post } from "./api.js";
import { ago, badge, button, byId, choices, counted, element, fill, guarded, paged, quiet, table } from "./dom.js";

const PAGE = 10;
const REPORTS_SHOWN = 10;
const GROUPS = { "To review": ["candidate"], Approved: ["live", "shadow"], Closed: ["rejected", "retired"] };
const TONES = { candidate: "warn", live: "good", shadow: "info", rejected: "plain", retired: "plain" };
const APPROVALS = { live: "Approve", shadow: "Approve as shadow" };
const DECISIONS = {
  candidate: { ...APPROVALS, rejected: "Reject" },
  live: { shadow: "Make shadow", retired: "Retire" },
  shadow: { live: "Make live", retired: "Retire" },
  rejected: APPROVALS,
  retired: APPROVALS,
};

let group = "To review";

export function showCandidates(candidates, decided) {
  const within = (name) => candidates.filter(({ state }) => GROUPS[name].includes(state));
  function show(name) {
    group = name;
    const shown = within(name);
    const cards = paged(shown, PAGE, (page) => page.map((candidate) => card(candidate, decided)));
    const hint = name === "To review" && [" ", element("code", "canc fleet mine"), " makes candidates of alarms."];
    fill(byId("candidates"), shown.length ? cards : quiet("None.", hint));
  }
  choices(byId("candidate-filter"), Object.keys(GROUPS).map((name) => [name, within(name).length]), group, show);
  show(group);
}

function card(candidate, decided) {
  const { number, name, label, variant, state, patterns, proposed_at, text, note, reports, terminals } = candidate;
  const reason = Object.assign(element("input"), { placeholder: "Reason (optional)", maxLength: 1000 });
  reason.ariaLabel = `Reason for the decision on candidate ${number}`;
  const decide = guarded(async (next) => {
    await decided(await post(`candidates/${number}/decision`, { state: next, reason: reason.value }));
  });
  const buttons = Object.entries(DECISIONS[state]).map(([next, words]) =>
    // The second click of a double click would land on the next candidate, which has moved up.
    button(next === "live" ? "button.primary" : "button", words, (click) => click.detail > 1 || decide(next)),
  );
  const backing = reports ? `${counted(reports, "report")} from ${counted(terminals, "terminal")}` : "no reports";
  const doubt = terminals === 1 ? "one terminal's word" : reports > 0 && !terminals && "only revoked terminals' word";
  const alone = doubt && badge("warn", doubt);
  const made = element(
    "article",
    element("div.row", element("h3", element("span.quiet", `#${number} `), name), badge(TONES[state], state), alone),
    quiet(`${label} · ${variant} · ${counted(patterns, "pattern")} · ${backing} · proposed `, ago(proposed_at)),
    element("pre.source", text.replace(/^cansig \d+\s*\n/, "").trim()),
    note && element("p", note),
    evidence(candidate),
    element("div.row", reason, buttons),
  );
  made.ariaLabel = `Candidate ${number}`;
  return made;
}

function evidence({ number, reports }) {
  const body = element("div", quiet("Loading…"));
  const details = element("details", element("summary", "Evidence and history"), body);
  details.ontoggle = guarded(async () => {
    if (!details.open) return;
    const [newest, history] = await Promise.all([
      get("reports", { candidate: number, limit: REPORTS_SHOWN, newest_first: true }),
      getAll("history", { candidate: number }),
    ]);
    const steps = history.map(({ done_at, operator, action, detail }) => [ago(done_at), operator, action, detail]);
    fill(
      body,
      element("h4", newest.next ? `The newest ${REPORTS_SHOWN} of ${counted(reports, "report")}` : "Reports"),
      reportTable(newest.items, true),
      element("h4", "History"),
      table(["When", "Operator", "Action", "Detail"], steps),
    );
  });
  return details;
}
