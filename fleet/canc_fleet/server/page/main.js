// Signing in, and fetching what the sections show.

import { chart, reportTable } from "./alarms.js";
import { Refused, forgetToken, get, getAll, hasToken, keepToken } from "./api.js";
import { showCandidates } from "./candidates.js";
import { byId, fill, guarded, moment } from "./dom.js";
import { showAwaiting, showReleases } from "./releases.js";
import { showTerminals } from "./terminals.js";

const LATEST_REPORTS = 10;
const LONGEST_TOKEN_FILE = 2048;

let newestRefresh = 0;

function showSignedIn(signedIn) {
  byId("sign-in").hidden = signedIn;
  byId("toolbar").hidden = document.querySelector("main").hidden = !signedIn;
  if (!signedIn) byId("token").focus();
}

async function fetchAlarms() {
  const variant = byId("variant").value;
  const [bucket_seconds, buckets] = byId("span").value.split(",");
  return Promise.all([
    get("alarms", { variant, bucket_seconds, buckets }),
    get("reports", { variant, limit: LATEST_REPORTS, newest_first: true }),
  ]);
}

async function layoutsOf(variant) {
  return (await get(`variants/${variant}/layouts`)).items;
}

function showAlarms([counts, reports]) {
  fill(byId("alarms"), chart(counts));
  fill(byId("reports"), reportTable(reports.items, false));
}

async function refresh() {
  const turn = ++newestRefresh;
  const variant = byId("variant").value;
  const operator = await get("me"); // alone, so that a wrong token is sent only once
  const [variants, terminals, candidates, releases, alarms] = await Promise.all([
    getAll("variants"),
    getAll("terminals", { variant }),
    getAll("candidates", { variant, newest_first: true }),
    getAll("releases", { variant, newest_first: true }),
    fetchAlarms(),
  ]);
  const layouts = new Map();
  for (const name of new Set(candidates.map((each) => each.variant))) layouts.set(name, await layoutsOf(name));
  if (turn !== newestRefresh) return;
  fill(byId("variant"), new Option("all", ""), variants.map(({ name }) => new Option(name))).value = variant;
  fill(byId("who"), `${operator.name}, as of ${moment(Date.now() / 1000)}`);
  fill(byId("problem"));
  fill(byId("done"));

  function showDecisions() {
    showCandidates(candidates, decided);
    showAwaiting(candidates, layouts);
  }
  async function decided(candidate) {
    layouts.set(candidate.variant, await layoutsOf(candidate.variant));
    candidates[candidates.findIndex(({ number }) => number === candidate.number)] = candidate;
    showDecisions();
    fill(byId("problem"));
    fill(byId("done"), `#${candidate.number} is now ${candidate.state}.`);
    byId("candidates-title").focus();
  }
  showAlarms(alarms);
  showDecisions();
  showTerminals(terminals);
  showReleases(releases, terminals);
  showSignedIn(true);
}

async function signIn(token) {
  byId("sign-in").reset();
  keepToken(token);
  await refresh();
}

document.addEventListener("failure", ({ detail: error }) => {
  fill(byId("done"));
  fill(byId("problem"), error.message);
  if (error instanceof Refused) forgetToken();
  if (error instanceof Refused || document.querySelector("main").hidden) showSignedIn(false);
});
byId("sign-in").onsubmit = guarded((event) => {
  event.preventDefault();
  return signIn(byId("token").value);
});
byId("token-file").onchange = guarded(async ({ target }) => {
  if (target.files.length) await signIn(await target.files[0].slice(0, LONGEST_TOKEN_FILE).text());
});
byId("sign-out").onclick = () => {
  forgetToken();
  location.reload();
};
byId("refresh").onclick = byId("variant").onchange = guarded(refresh);
byId("span").onchange = guarded(async () => showAlarms(await fetchAlarms()));

if (hasToken()) guarded(refresh)();
else showSignedIn(false);
