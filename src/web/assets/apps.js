// The list of applications. The server searches, sorts and pages it.

import { appLink, call, here } from "./client.js";
import { h } from "./dom.js";
import { amount, appName, duration, expectation, inPageUnits, moment, number } from "./format.js";
import { PAGE_SIZE, badge, choices, clipped, empty, filterBox, pageNumber, pager, table } from "./parts.js";

const LIVE = "SUBMITTED,ACCEPTED,RUNNING";
const GROUPS = [["Live", LIVE], ["Finished", "FINISHED"], ["Failed", "FAILED"], ["Killed", "KILLED"]];

export const title = () => "Applications";

export function load({ parameters }) {
  const trimmed = Object.entries(parameters).map(([name, value]) => [name, value.trim()]);
  const { search, state, waiting, queue, user, namespace, sort } = Object.fromEntries(trimmed);
  const offset = (pageNumber(parameters) - 1) * PAGE_SIZE;
  return call("apps", { search, state, waiting, queue, user, namespace, sort, offset, limit: PAGE_SIZE });
}

const used = (resource) => (app) => (app.used[resource] ? amount(resource, app.used[resource]) : h("span.muted", "–"));
const only = (name) => (app) => clipped(app[name], here({ [name]: app[name], page: "" }));

function observation({ refused, held }) {
  if (refused) return h("span.reason.is-bad", { title: refused.message }, `Observed, would be refused: ${refused.reason}`);
  if (held) return h("span.reason.is-waiting", { title: held.message }, `Observed, would wait: ${held.reason}`);
  return h("span.reason.muted", "Observed");
}

function expected(app) {
  const { label, time, text } = expectation(app);
  return time && h("span.reason.muted", { title: text }, `${label} ${moment(time)}`);
}

const COLUMNS = [
  {
    title: "Application",
    sort: "name",
    cell: (app) => [
      h("a.clipped.lead", { href: appLink(app.uid), title: appName(app) }, appName(app)),
      h("span.clipped.small", `${app.namespace} / ${app.id}`),
    ],
  },
  {
    title: "State",
    sort: "state",
    cell: (app) => [
      badge(app.state),
      app.observed && observation(app.observed),
      app.trouble && h("span.reason.is-bad", { title: app.trouble.message }, app.trouble.reason),
      app.wait && h("span.reason.is-waiting", { title: inPageUnits(app.wait.message) }, app.wait.reason),
      expected(app),
    ],
  },
  { title: "User", sort: "user", kind: "quiet", cell: only("user") },
  { title: "Queue", sort: "queue", kind: "quiet", cell: only("queue") },
  { title: "Priority", sort: "priority", isNumber: true, cell: (app) => app.priority },
  { title: "CPU", sort: "cpu", isNumber: true, cell: used("cpu") },
  { title: "Memory", sort: "memory", isNumber: true, cell: used("memory") },
  { title: "Submitted", sort: "submitted", isNumber: true, cell: (app) => moment(app.submitted) },
  { title: "Waited", sort: "waitSeconds", isNumber: true, cell: (app) => duration(app.waitSeconds) },
  { title: "Ran", sort: "runSeconds", isNumber: true, cell: (app) => (app.granted ? duration(app.runSeconds) : "–") },
  { title: "Core-hours", sort: "coreSeconds", isNumber: true, cell: (app) => number(app.coreSeconds / 3600) },
];

/** Shown without a list too, so that a filter which the server refuses can be put right. */
export function toolbar({ parameters }, counts) {
  const sum = (states) => states.split(",").reduce((total, state) => total + (counts?.[state] ?? 0), 0);
  const choice = (label, total, state, waiting = "") => [
    [label, counts && h("span.count", number(total))],
    { state, waiting, page: "" },
    (parameters.state ?? "") === state && (parameters.waiting ?? "") === waiting,
  ];
  const [live, ...ended] = GROUPS.map(([label, states]) => choice(label, sum(states), states));
  const all = choice("All", sum(GROUPS.map(([, states]) => states).join()), "");
  return h(
    "div.toolbar",
    filterBox("search", "Search ( / )"),
    choices("State", [all, live, choice("Waiting", sum("waiting"), "", "true"), ...ended]),
    h("span.push"),
    ["user", "queue", "namespace"].map((name) => h("span.narrow", filterBox(name, name))),
  );
}

export function view({ items, total, counts }, address, session) {
  const { parameters } = address;
  const isFiltered = Object.entries(parameters).some(([name, value]) => value && name !== "sort");
  const nothing = isFiltered
    ? empty("No application matches", h("a", { href: "#/apps" }, "Clear the filters"))
    : empty("No applications yet", "Submit one with ", h("code", "--conf spark.kubernetes.driver.label.sparkyard.io/queue=NAME"));
  return h(
    "section.card",
    toolbar(address, counts),
    items.length ? table(COLUMNS, items, (app) => app.uid, parameters.sort) : nothing,
    pager(pageNumber(parameters), total),
    !session.seesAll &&
      h("p.muted", "You see your own applications, those of the queues that you administer, and those of the namespaces in which you may list pods."),
  );
}
