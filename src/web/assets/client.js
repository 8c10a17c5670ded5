// Calls to the JSON API, and the page's address. All paths are relative, so a proxy may add a prefix.

const TOKEN = "sparkyard-token";

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;
export const setToken = (token) => (token ? sessionStorage.setItem(TOKEN, token) : sessionStorage.removeItem(TOKEN));

function queryOf(parameters) {
  const given = Object.entries(parameters).filter(([, value]) => (value ?? "") !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

/** Without a token of its own it sends no header, which leaves that to a proxy in front. */
export async function call(path, parameters = {}, { body, signal, token = sessionStorage.getItem(TOKEN) } = {}) {
  const response = await fetch(`api/v1/${path}${queryOf(parameters)}`, {
    method: body ? "POST" : "GET",
    headers: { ...(token && { Authorization: `Bearer ${token}` }), ...(body && { "Content-Type": "application/json" }) },
    body: body && JSON.stringify(body),
    signal: AbortSignal.any([AbortSignal.timeout(15000), signal].filter(Boolean)),
  }).catch((error) => {
    throw new Error(error.name === "TimeoutError" ? "the server takes too long" : "the server cannot be reached");
  });
  if (response.ok) return parameters.format === "csv" ? response.blob() : response.json();
  const message = (await response.json().catch(() => ({}))).message ?? `the server answered ${response.status}`;
  throw Object.assign(new Error(message), { status: response.status });
}

export const link = (path, parameters = {}) => `#/${path}${queryOf(parameters)}`;
export const appLink = (uid) => link(`apps/${encodeURIComponent(uid)}`);

/** The address as `page`, an `item` that is still encoded, and `parameters`. */
export function route() {
  const [, page, item, query] = location.hash.match(/^(?:#\/?([^/?]*)\/?([^/?\\]*)[^?]*\??(.*))?/);
  return { page: page || "", item: item || "", parameters: Object.fromEntries(new URLSearchParams(query)) };
}

/** This page with some parameters changed. */
export function here(changes) {
  const { page, item, parameters } = route();
  return link(item ? `${page}/${item}` : page, { ...parameters, ...changes });
}

export const reload = () => dispatchEvent(new Event("sparkyard-reload"));

let typing;

/** Goes there with no new entry in the history, and loads it once the typing pauses. */
export function replace(changes) {
  history.replaceState(null, "", here(changes));
  clearTimeout(typing);
  typing = setTimeout(reload, 150);
}
