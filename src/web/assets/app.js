// One application: why it stands as it does, its pods and its timeline.

import { appLink, call, link } from "./client.js";
import { h } from "./dom.js";
import { amounts, appName, count, duration, expectation, inPageUnits, moment, number, sentence } from "./format.js";
import { orders } from "./orders.js";
import { badge, card, clipped, facts, localTable, table, tile } from "./parts.js";

const LINKS = { ui: "Spark UI", history: "History Server", logs: "Logs" };

export const title = (data) => (data ? appName(data.app) : "Application");

export const load = ({ item, parameters: { namespace } }) => call(`apps/${item}`, { namespace });

function links(app) {
  const anchor = ([name, label]) =>
    /^https?:\/\//i.test(app.links?.[name]) &&
    h("a.button", { href: app.links[name], target: "_blank", rel: "noopener noreferrer" }, label);
  return Object.entries(LINKS).map(anchor);
}

function verdict(app, why) {
  const holder = ({ uid, name, user, queue, has }) =>
    h("div", h("a", { href: appLink(uid) }, name), " of ", h("bdi", user), ` in ${queue}: ${amounts(has)}`);
  const more = why.moreHolders > 0 && h("div.muted", count(why.moreHolders, why.holders.length ? "more application" : "application"));
  const expected = expectation(app);
  const tone = app.trouble || app.state === "FAILED" ? "bad" : app.wait ? "waiting" : "";
  return h(
    "section.card.verdict",
    { class: tone },
    h("p.summary", sentence(inPageUnits(why.summary))),
    facts([
      ["Observed", why.observed && sentence(inPageUnits(why.observed))],
      ["Policy key", why.key && h("code", why.key)],
      ["In use", inPageUnits(why.usage)],
      ["In line", why.place && `number ${why.place.number} of ${why.place.of} in its queue`],
      ["Held by", (why.holders.length > 0 || more) && [why.holders.map(holder), more]],
      ["Also", inPageUnits(why.also)],
      ["Starts with", inPageUnits(why.remedy)],
      [expected.label, expected.text],
    ]),
  );
}

function podsCard(app, pods, { parameters }, session) {
  const nodeLink = (node) => (session.seesAll ? link("nodes", { search: node }) : null);
  const columns = [
    { title: "Pod", cell: (pod) => clipped(pod.name) },
    { title: "Role", cell: (pod) => pod.role },
    {
      title: "State",
      sort: "state",
      by: (pod) => pod.state,
      cell: ({ state, trouble }) => [badge(state), trouble && h("span.reason.is-bad", { title: trouble.message }, trouble.reason)],
    },
    { title: "Node", sort: "node", by: (pod) => pod.node ?? "", cell: ({ node }) => (node ? clipped(node, nodeLink(node)) : "–") },
    { title: "Requests", cell: (pod) => amounts(pod.requests) },
    { title: "Created", isNumber: true, cell: (pod) => moment(pod.created) },
  ];
  const total = app.grantedPods + app.waitingPods;
  return card(
    "Pods",
    pods.length ? localTable(columns, pods, (pod) => pod.name, parameters, "") : h("p.muted", "It has no pods any more."),
    pods.length > 0 && total > pods.length && h("p.muted", `These are the oldest ${pods.length} of ${number(total)}.`),
  );
}

function attempts(app) {
  const columns = [
    { title: "Attempt", cell: (run) => run.source?.attempt },
    { title: "Id", cell: (run) => clipped(run.id) },
    { title: "State", cell: (run) => badge(run.state) },
    { title: "Submitted", isNumber: true, cell: (run) => moment(run.submitted) },
    { title: "Ran", isNumber: true, cell: (run) => duration(run.runSeconds) },
  ];
  return app.earlierAttempts && card("Earlier attempts", table(columns, app.earlierAttempts, (run) => run.uid));
}

export function view({ app, why, pods, mayOrder }, address, session) {
  const hours = (seconds) => number(seconds / 3600);
  const step = ({ at, reason, message }) => h("li", h("time", moment(at)), h("div", h("b", reason), h("p", inPageUnits(message))));
  const size = (vector) => Object.keys(vector).length > 0 && amounts(vector);
  const queueLink = link(session.seesAll ? "queues" : "apps", { queue: app.queue, partition: app.partition });
  return [
    h(
      "div.toolbar.title",
      h("h1", clipped(appName(app))),
      badge(app.state),
      links(app),
      !app.ended && !app.observed && orders(app, mayOrder, session),
    ),
    verdict(app, why),
    h(
      "div.tiles",
      !app.ended && [
        tile("Has", count(app.grantedPods, "pod"), amounts(app.used), size(app.held) && `; held: ${amounts(app.held)}`),
        tile("Waits for", count(app.waitingPods, "pod"), amounts(app.waiting)),
      ],
      tile("Ran", duration(app.runSeconds), `after waiting ${duration(app.waitSeconds)}`),
      tile(
        "Cost",
        `${hours(app.coreSeconds)} core-hours`,
        `${hours(app.memoryMibSeconds / 1024)} GiB-hours`,
        app.gpuSeconds > 0 && `, ${hours(app.gpuSeconds)} GPU-hours`,
      ),
      tile("Preempted", count(app.preemptions, "pod"), "to make room for other jobs"),
    ),
    h(
      "div.split",
      h("div", card("Timeline", h("ol.timeline", why.timeline.map(step))), podsCard(app, pods, address, session), attempts(app)),
      card(
        "Details",
        facts([
          ["User", h("a", { href: link("apps", { user: app.user }) }, app.user)],
          ["Queue", h("a", { href: queueLink }, app.queue)],
          ["Partition", app.partition],
          ["Priority", app.priority],
          ["Tags", app.tags?.join(", ")],
          ["Namespace", h("a", { href: link("apps", { namespace: app.namespace }) }, app.namespace)],
          ["Name label", app.displayName && app.name],
          ["Id", app.id],
          ["UID", app.uid],
          ["Driver", app.clientMode ? "outside the queue (client mode)" : app.driverPod],
          [app.source?.kind, app.source && `${app.source.name}, attempt ${app.source.attempt}`],
          ["Driver size", size(app.driverSize)],
          ["Executor size", size(app.executorSize)],
          ["Most executors", app.peakExecutors],
          ["Diagnostics", !app.wait && inPageUnits(app.diagnostics)],
        ]),
      ),
    ),
  ];
}
