// The fleet's routes. The token travels in a header only, so no other site can make the browser send it.

const TOKEN = "canc-fleet-token";
const PAGE = 500;
const TIMEOUT_MS = 30_000;

export class Refused extends Error {}

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;
export const forgetToken = () => sessionStorage.removeItem(TOKEN);

export function keepToken(text) {
  if (!/^[\w.~+/=-]{16,512}$/.test(text.trim())) throw new Refused("That is not a token.");
  sessionStorage.setItem(TOKEN, text.trim());
}

async function request(path, options = {}) {
  const response = await fetch(`api/v1/${path}`, {
    ...options,
    headers: { Authorization: `Bearer ${sessionStorage.getItem(TOKEN)}`, ...options.headers },
    cache: "no-store",
    redirect: "error",
    signal: AbortSignal.timeout(TIMEOUT_MS),
  }).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  if (response.ok) return response.json();
  if ([401, 403].includes(response.status)) throw new Refused("That is not an operator's token, or it was revoked.");
  const problem = await response.json().catch(() => ({ detail: response.statusText }));
  throw new Error(`The server answered ${response.status}: ${problem.detail}`);
}

export function get(path, query = {}) {
  return request(`${path}?${new URLSearchParams(Object.entries(query).filter(([, value]) => value))}`);
}

export function post(path, body) {
  return request(path, { method: "POST", body: JSON.stringify(body), headers: { "Content-Type": "application/json" } });
}

export async function getAll(path, query = {}) {
  const items = [];
  let cursor = null;
  do {
    const page = await get(path, { ...query, limit: PAGE, cursor });
    items.push(...page.items);
    cursor = page.next;
  } while (cursor);
  return items;
}
