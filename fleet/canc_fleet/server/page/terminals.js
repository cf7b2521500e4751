// Terminals, and how each stands to the release that it is offered.

import { ago, badge, byId, choices, element, fill, paged, quiet, rank, table } from "./dom.js";

const PAGE = 20;
// Those that need attention come first.
const TONES = {
  refused: "bad",
  behind: "warn",
  held: "info",
  "never seen": "plain",
  "no updates": "plain",
  current: "good",
  revoked: "plain",
};
const STANDINGS = Object.keys(TONES);

let chosen = "all";

function standing({ revoked, status, newest }) {
  if (revoked) return "revoked";
  if (!status) return "never seen";
  if (!status.layout) return "no updates";
  const ahead = newest?.map((number, at) => number - (status.loaded?.[at] ?? -1)).find(Boolean) ?? 0;
  if (ahead <= 0) return "current";
  if (rank(status.held) === rank(newest)) return "held";
  return status.refusal ? "refused" : "behind";
}

export function showTerminals(listed) {
  const terminals = listed.map((terminal) => ({ ...terminal, standing: standing(terminal) }));
  const urgency = (terminal) => STANDINGS.indexOf(terminal.standing);
  terminals.sort((a, b) => urgency(a) - urgency(b) || a.name.localeCompare(b.name, "en", { numeric: true }));
  const within = (name) => terminals.filter((terminal) => [terminal.standing, "all"].includes(name));
  function show(name) {
    chosen = name;
    const wanted = byId("search").value.trim().toLowerCase();
    const shown = within(name).filter(({ name, variant, status }) =>
      `${name} ${variant} ${rank(status?.loaded)} ${status?.software ?? ""}`.toLowerCase().includes(wanted),
    );
    const headings = ["Terminal", "Variant", "State", "Release", "Software", "Last seen", "Reports"];
    const none = terminals.length ? "None fits." : ["None. ", element("code", "canc fleet enrol"), " adds one."];
    fill(byId("terminals"), shown.length ? paged(shown, PAGE, (page) => table(headings, page.map(row))) : quiet(none));
  }
  const counts = ["all", ...STANDINGS].map((name) => [name, within(name).length]);
  choices(byId("terminal-filter"), counts.filter(([name, count]) => count || name === chosen), chosen, show);
  byId("search").oninput = () => show(chosen);
  show(chosen);
}

function row({ name, variant, standing, status, newest, seen_at, reports }) {
  const waiting = ["refused", "behind", "held"].includes(standing);
  return [
    element("strong", name),
    variant,
    [badge(TONES[standing], standing), status?.refusal && element("div.quiet", status.refusal)],
    status && [status.loaded ? rank(status.loaded) : "built in", waiting && element("span.quiet", ` → ${rank(newest)}`)],
    status?.software,
    seen_at && ago(seen_at),
    reports.toLocaleString("en"),
  ];
}
