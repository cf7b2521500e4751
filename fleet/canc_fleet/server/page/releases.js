// Signed releases, and the decisions that none holds yet. This goes by names: `canc fleet sign` has the exact change.

import { ago, badge, byId, counted, element, fill, paged, quiet, rank, table } from "./dom.js";

const PAGE = 5;
const isApproved = ({ state }) => state === "live" || state === "shadow";

function changes(candidates, release) {
  const shipped = new Map(release?.signatures.map(({ name, shadow }) => [name, shadow ? "shadow" : "live"]));
  const approved = new Set(candidates.filter(isApproved).map(({ name }) => name));
  return candidates.flatMap((candidate) => {
    const { number, name, state } = candidate;
    const line = (tone, words) => [element("li", badge(tone, words), element("span.quiet", ` #${number} `), name)];
    if (state === "retired" && shipped.has(name) && !approved.has(name)) return line("bad", "remove");
    if (!isApproved(candidate) || shipped.get(name) === state) return [];
    return line(state === "live" ? "good" : "info", `${shipped.has(name) ? "make" : "add"} ${state}`);
  });
}

/** `layouts` has those in use, by variant. */
export function showAwaiting(candidates, layouts) {
  const lists = [...layouts].flatMap(([variant, inUse]) =>
    (inUse.length ? inUse : [{}]).flatMap(({ layout, release, awaits_signing }) => {
      const lines = changes(candidates.filter((candidate) => candidate.variant === variant), release);
      if (awaits_signing && !lines.length) lines.push(element("li", "The approved list has changed."));
      const since = release ? `since ${rank(release.rank)}` : "no release yet";
      const place = element("span.quiet", ` ${inUse.length > 1 ? `layout ${layout.slice(0, 8)}, ` : ""}${since}`);
      return lines.length ? [element("h3", variant, place), element("ul", lines)] : [];
    }),
  );
  const how = quiet("Terminals get these once ", element("code", "canc fleet sign"), " has run, where the key is.");
  const scrolling = Object.assign(element("div.scrolling", lists), { tabIndex: 0, role: "group", ariaLabel: "Changes" });
  fill(byId("awaiting"), lists.length ? [scrolling, how] : quiet("Nothing: every decision has been released."));
}

export function showReleases(releases, terminals) {
  const row = ({ number, rank: numbers, variant, layout, signatures, released_at, released_by, withdrawn }) => [
    [element("strong", rank(numbers)), " ", withdrawn && badge("bad", "withdrawn")],
    variant,
    element("code", layout.slice(0, 8)),
    element(
      "details",
      element("summary", counted(signatures.length, "signature")),
      element("ul", signatures.map((s) => element("li", `${s.name} (${s.label}) `, s.shadow && badge("info", "shadow")))),
    ),
    [ago(released_at), ` by ${released_by}`],
    counted(terminals.filter(({ release, revoked }) => release === number && !revoked).length, "terminal"),
  ];
  const headings = ["Release", "Variant", "Layout", "Holds", "Published", "Loaded on"];
  const pages = paged(releases, PAGE, (page) => table(headings, page.map(row)));
  fill(byId("releases"), releases.length ? pages : quiet("None yet."));
}
