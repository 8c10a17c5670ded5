// One application: why it stands as it does, its pods and its timeline, and orders to it.

import { appLink, call, link, reload } from "./client.js";
import { h } from "./dom.js";
import { amounts, count, duration, moment, number, sentence } from "./format.js";
import { ask, badge, card, clipped, facts, localTable, table, tile } from "./parts.js";

export const title = (data) => data?.app.name ?? "Application";

export const load = ({ item, parameters: { namespace } }) => call(`apps/${item}`, { namespace });

function orders(app, mayOrder, session) {
  const send = async (body) => {
    await call(`apps/${encodeURIComponent(app.uid)}/orders`, {}, { body });
    reload();
  };
  const button = (label, question) => h("button", { disabled: !mayOrder, onclick: () => ask(question) }, label);
  const hint = session.user ? "For its owner and the queue's administrators" : "Sign in to act";
  return h(
    "div.buttons.push",
    !mayOrder && h("span.muted", hint),
    button("Priority", {
      title: `Change the priority of ${app.name}`,
      text: `It is ${app.priority} now. A higher one goes first within the queue.`,
      field: { label: "New priority", type: "number" },
      verb: "Change",
      submit: (priority) => send({ action: "priority", priority: Number(priority) }),
    }),
    button("Move", {
      title: `Move ${app.name}`,
      text: `It is in ${app.queue} now. Its pods keep running, and count against the new queue.`,
      field: { label: "New queue", type: "text" },
      verb: "Move",
      submit: (queue) => send({ action: "move", queue }),
    }),
    button("Kill", {
      title: `Kill ${app.name}?`,
      text: `This deletes all pods of ${app.namespace} / ${app.id}, and leaves an Event with your name.`,
      verb: "Kill",
      isDangerous: true,
      submit: () => send({ action: "kill" }),
    }),
  );
}

function verdict(app, why) {
  const holder = ({ uid, name, user, queue, has }) =>
    h("div", h("a", { href: appLink(uid) }, name), " of ", h("bdi", user), ` in ${queue}: ${amounts(has)}`);
  const more = why.moreHolders > 0 && h("div.muted", count(why.moreHolders, why.holders.length ? "more application" : "application"));
  const tone = app.trouble || app.state === "FAILED" ? "bad" : app.wait ? "waiting" : "";
  return h(
    "section.card.verdict",
    { class: tone },
    h("p.summary", sentence(why.summary)),
    facts([
      ["Policy key", why.key && h("code", why.key)],
      ["In use", why.usage],
      ["In line", why.place && `number ${why.place.number} of ${why.place.of} in its queue`],
      ["Held by", (why.holders.length > 0 || more) && [why.holders.map(holder), more]],
      ["Also", why.also],
      ["Starts with", why.remedy],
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
  const step = ({ at, reason, message }) => h("li", h("time", moment(at)), h("div", h("b", reason), h("p", message)));
  const size = (vector) => Object.keys(vector).length > 0 && amounts(vector);
  const queueLink = link(session.seesAll ? "queues" : "apps", { queue: app.queue, partition: app.partition });
  return [
    h("div.toolbar.title", h("h1", clipped(app.name)), badge(app.state), !app.ended && orders(app, mayOrder, session)),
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
      tile("Preempted", count(app.preemptions, "pod"), "to give other queues their guarantee"),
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
          ["Namespace", h("a", { href: link("apps", { namespace: app.namespace }) }, app.namespace)],
          ["Id", app.id],
          ["UID", app.uid],
          ["Driver", app.clientMode ? "outside the queue (client mode)" : app.driverPod],
          [app.source?.kind, app.source && `${app.source.name}, attempt ${app.source.attempt}`],
          ["Driver size", size(app.driverSize)],
          ["Executor size", size(app.executorSize)],
          ["Most executors", app.peakExecutors],
          ["Diagnostics", !app.wait && app.diagnostics],
        ]),
      ),
    ),
  ];
}
