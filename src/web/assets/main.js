// The frame around the pages: navigation, signing in, the theme, keys, and keeping the page live.

import * as app from "./app.js";
import * as apps from "./apps.js";
import { call, hasToken, link, route, setToken } from "./client.js";
import { ask } from "./dialog.js";
import { h, render } from "./dom.js";
import { clock, sentence } from "./format.js";
import * as nodes from "./nodes.js";
import { clipped, empty, notice } from "./parts.js";
import * as policy from "./policy.js";
import * as queues from "./queues.js";
import * as usage from "./usage.js";

const PAGES = new Map(Object.entries({ queues, apps, nodes, usage, policy }));
const INTERVAL = 2000;
/** An answer that takes longer is still waited for, but the page no longer counts as live. */
const LATE_AFTER = 3000;
const THEME = "sparkyard-theme";
const [header, main] = ["header", "main"].map((tag) => document.querySelector(tag));

/** What is on the screen: a `page` for an `address`, with its `data` or an `error` or both. */
let shown = {};
let isPaused = false;
let timer;
let latest = 0;

const pageAt = (address) => (address.page === "apps" && address.item ? app : PAGES.get(address.page));
const isSameItem = (a, b) => a?.page === b.page && a.item === b.item;

const isAway = (error) => !error.status || error.status >= 500 || error.status === 408;

/** While the server is away, the last figures are better than none, unless it was to filter them anew. */
function withoutAnswer(next, error) {
  if (!isAway(error)) return { ...next, error };
  const { address } = next;
  const isSameList = JSON.stringify(shown.address) === JSON.stringify(address);
  const stillFits = isSameItem(shown.address, address) && (isSameList || !pageAt(address)?.toolbar);
  return { ...(stillFits && shown), address, session: next.session ?? shown.session, error };
}

function show(next) {
  const isNewPage = shown.address && !isSameItem(shown.address, next.address);
  shown = next;
  draw();
  if (isNewPage) {
    scrollTo(0, 0);
    main.focus({ preventScroll: true });
  }
}

async function refresh() {
  clearTimeout(timer);
  const turn = ++latest;
  let next = { address: route() };
  timer = setTimeout(() => show(withoutAnswer(next, new Error("the server is slow to answer"))), LATE_AFTER);
  try {
    next.session = await call("session");
    if (turn !== latest) return;
    if (!pageAt(route())) history.replaceState(null, "", link(next.session.seesAll ? "queues" : "apps"));
    next.address = route();
    next.data = await pageAt(next.address).load(next.address);
    next.at = Date.now();
  } catch (error) {
    next = withoutAnswer(next, error);
  }
  if (turn !== latest) return;
  clearTimeout(timer);
  if (!isPaused && !document.hidden && next.error?.status !== 401) timer = setTimeout(refresh, INTERVAL);
  show(next);
}

function signIn() {
  ask({
    title: "Sign in",
    text: [
      "Paste a Kubernetes bearer token, such as your OIDC id token or the output of ",
      h("code", "kubectl create token ACCOUNT --audience sparkyard"),
      ". It is kept until this tab closes.",
      !isSecureContext && h("b", " This connection is not encrypted, so no token is sent over it."),
    ],
    field: { label: "Token", type: "password" },
    verb: "Sign in",
    submit: async (pasted, signal) => {
      if (!isSecureContext) throw new Error("open this address with https://, or use kubectl port-forward");
      const token = pasted.replace(/^bearer\s+/i, "");
      if (!/^[!-~]+$/.test(token) || !(await call("session", {}, { token, signal })).user) {
        throw new Error("the API server does not accept this token; it may have expired");
      }
      setToken(token);
      refresh();
    },
  });
}

function signOut() {
  setToken(null);
  shown = {};
  refresh();
}

function switchTheme() {
  const isDark = getComputedStyle(document.documentElement).colorScheme === "dark";
  document.documentElement.dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem(THEME, document.documentElement.dataset.theme);
}

function togglePause() {
  isPaused = !isPaused;
  refresh();
}

function drawHeader({ address, session, error, data }) {
  const tab = ([name, page]) =>
    (session ? session.seesAll || name === "apps" : isAway(error)) &&
    h("a", { href: link(name), "aria-current": name === address.page && "page" }, page.title());
  const [tone, word] = isPaused ? ["", "Paused"] : error && data ? ["bad", "Stale"] : ["good", "Live"];
  render(
    header,
    h("a.brand", { href: "#/", title: session && `Sparkyard ${session.version}` }, h("img", { src: "assets/icon.svg", alt: "" }), "Sparkyard"),
    h("nav.tabs", { "aria-label": "Sections" }, [...PAGES].map(tab)),
    h(
      "div.buttons.push",
      data && h("button.plain.pulse", { key: "pause", class: tone, onclick: togglePause, title: "Pause or resume updates (p)" }, word),
      h("button.plain", { key: "theme", onclick: switchTheme }, "Theme"),
      session?.user && h("span.user", clipped(session.user)),
      hasToken() && h("button", { key: "out", onclick: signOut }, "Sign out"),
      !session?.user && h("button", { key: "in", onclick: signIn }, "Sign in"),
    ),
  );
}

function warnings({ address, session, error, data, at }) {
  const policyLink = session?.seesAll && h("a", { href: link("policy") }, "See the error.");
  return [
    error && data && notice("bad", `No answer from Sparkyard (${error.message}). These figures are from ${clock(at)}.`),
    session?.hasPolicy && !session.deciding &&
      notice("waiting", "The leader cannot be reached. This replica's own figures lack history and held room, and may be behind."),
    session?.hasPolicyError && address.page !== "policy" &&
      notice("bad", session.hasPolicy ? "The policy's latest change is not in force. " : "There is no policy, so new jobs are refused. ", policyLink),
  ];
}

function failure({ address, error }) {
  if (error.status === 401) {
    const why = hasToken() ? sentence(error.message) : "Sparkyard shows what your Kubernetes identity may see.";
    return h("section.card", empty("Sign in to see this cluster", why, h("br"), h("button.primary", { onclick: signIn }, "Sign in with a token")));
  }
  const refusal = { 403: "Not allowed", 404: "Not found" }[error.status] ?? "This page cannot be shown";
  const [title, more] = isAway(error) ? ["No answer from Sparkyard", !isPaused && ". This page keeps trying."] : [refusal];
  return h("section.card", pageAt(address)?.toolbar?.(address), empty(title, sentence(error.message), more));
}

function draw() {
  const { address, session, data } = shown;
  const page = pageAt(address);
  document.title = page ? `${page.title(data)} · Sparkyard` : "Sparkyard";
  drawHeader(shown);
  render(
    main,
    h("div", { key: "warnings" }, warnings(shown)),
    h(
      "div",
      { key: `${address.page}/${address.item}` },
      page && page !== app && h("h1.unseen", page.title()),
      data ? page.view(data, address, session) : failure(shown),
    ),
  );
}

function stepThroughRows(step) {
  const links = [...main.querySelectorAll("a.lead")];
  links[Math.max(0, links.indexOf(document.activeElement) + step)]?.focus();
}

const KEYS = new Map([
  ["/", () => main.querySelector("input[name=search]")?.focus()],
  ["j", () => stepThroughRows(1)],
  ["k", () => stepThroughRows(-1)],
  ["p", togglePause],
  ...[...PAGES.keys()].map((name, index) => [String(index + 1), () => (location.hash = link(name))]),
]);

addEventListener("keydown", (event) => {
  const isTyping = event.target.closest?.("input, dialog");
  if (event.key === "Enter" && event.target.matches?.("input[type=search]")) {
    event.preventDefault();
    stepThroughRows(1);
  } else if (!isTyping && !event.ctrlKey && !event.metaKey && !event.altKey && KEYS.has(event.key)) {
    event.preventDefault();
    KEYS.get(event.key)();
  }
});
addEventListener("hashchange", refresh);
addEventListener("sparkyard-reload", refresh);
document.addEventListener("visibilitychange", () => document.hidden || isPaused || refresh());
document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";
refresh();
