// Calls to the service. The token travels in a header and there is no cookie, so a request that
// another site's page causes carries no authority.

const TOKEN = "oprig.token";
const PATIENCE_MS = 20_000;
const AWAY = [502, 503, 504];

export class Unreachable extends Error {}

export class Refused extends Error {
  constructor(status, { detail, problems = [] }) {
    super(detail);
    Object.assign(this, { status, problems });
  }
}

export const token = {
  get: () => localStorage.getItem(TOKEN),
  set: (secret) => localStorage.setItem(TOKEN, secret),
  forget: () => localStorage.removeItem(TOKEN),
  /** For a change in another tab. */
  watch: (changed) => addEventListener("storage", ({ key }) => key === TOKEN && changed()),
};

/** The address of the service, which a proxy may have put under a path. */
export const server = new URL(".", location.href).href.replace(/\/$/, "");

export async function send(path, { secret = token.get(), headers = {}, ...options } = {}) {
  if (secret) headers.Authorization = `Bearer ${secret}`;
  const response = await fetch(`${server}/v1/${path}`, { headers, ...options }).catch(unreachable);
  if (response.ok) return response;
  if (AWAY.includes(response.status)) unreachable();
  const fallback = { detail: `the service answered with the status ${response.status}` };
  throw new Refused(response.status, await response.json().catch(() => fallback));
}

const patient = () => ({ signal: AbortSignal.timeout(PATIENCE_MS) });

export const get = (path, query = {}, options = {}) =>
  send(path + queryString(query), { ...patient(), ...options }).then(read);

export const post = (path, body, options = {}) =>
  send(path, { method: "POST", body, ...patient(), ...options }).then(read);

/** A large file takes as long as it takes. */
export const upload = (path, file) => post(path, file, { signal: null });

/** Empty values are left out, and a list repeats its name. */
export function queryString(query) {
  const pairs = Object.entries(query).flatMap(([name, given]) =>
    [given].flat().filter(Boolean).map((value) => [name, value]));
  return pairs.length ? `?${new URLSearchParams(pairs)}` : "";
}

function unreachable() {
  throw new Unreachable("The service is unreachable.");
}

async function read(response) {
  // Two int64 values that differ could otherwise be shown as the same.
  const exact = (_, value, context) =>
    Math.abs(value) > 2 ** 53 && /^-?\d+$/.test(context?.source) ? context.source : value;
  const text = await response.text().catch(unreachable);
  return /[:,[]-?\d{16}/.test(text) ? JSON.parse(text, exact) : JSON.parse(text);
}
