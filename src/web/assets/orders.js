// The buttons that kill an application, move it or change its priority.

import { call, reload } from "./client.js";
import { ask } from "./dialog.js";
import { h } from "./dom.js";
import { appName, count, inPageUnits, number } from "./format.js";
import { facts } from "./parts.js";

const MAX_PRIORITY = 2 ** 31 - 1;

function priorityIn(text) {
  if (!/^[+-]?\d+$/.test(text)) throw new Error("a priority is a whole number, such as 5 or -1");
  if (Math.abs(text) > MAX_PRIORITY) throw new Error(`a priority is at most ${number(MAX_PRIORITY)} above or below 0`);
  return Number(text);
}

function targets({ items, checked }, choose) {
  const { open = [], refusing = [] } = Object.groupBy(items, ({ refusal }) => (refusal ? "refusing" : "open"));
  const heading = checked ? "These queues would take it now:" : "These queues are open in its partition:";
  return [
    h("p.muted", open.length ? heading : "No other queue would take it now."),
    h("div.buttons", open.map(({ queue }) => h("button", { type: "button", onclick: () => choose(queue) }, queue))),
    refusing.length > 0 &&
      h(
        "details",
        h("summary", `${count(refusing.length, "queue")} would not`),
        facts(refusing.map(({ queue, refusal }) => [queue, inPageUnits(refusal)])),
      ),
  ];
}

export function orders(app, mayOrder, session) {
  const [path, name] = [`apps/${encodeURIComponent(app.uid)}`, appName(app)];
  const send = async (body, signal) => {
    await call(`${path}/orders`, {}, { body, signal });
    reload();
  };
  const ifCancelled = "the order was called off. If Sparkyard had carried it out already, the timeline shows that.";
  const button = (label, question) => h("button", { disabled: !mayOrder, onclick: () => ask({ ifCancelled, ...question }) }, label);
  const hint = session.user ? "For its owner and the queue's administrators" : "Sign in to act";
  return h(
    "div.buttons.push",
    !mayOrder && h("span.muted", hint),
    button("Priority", {
      title: `Change the priority of ${name}`,
      text: `It is ${app.priority} now. A higher one goes first within the queue.`,
      field: { label: "New priority", type: "text" },
      verb: "Change",
      submit: (text, signal) => send({ action: "priority", priority: priorityIn(text) }, signal),
    }),
    button("Move", {
      title: `Move ${name}`,
      text: `It is in ${app.queue} now. Its pods keep running, and count against the new queue.`,
      field: { label: "New queue", type: "text" },
      suggest: async (choose, signal) => targets(await call(`${path}/queues`, { namespace: app.namespace }, { signal }), choose),
      verb: "Move",
      submit: (queue, signal) => send({ action: "move", queue }, signal),
    }),
    button("Kill", {
      title: `Kill ${name}?`,
      text: `This deletes all pods of ${app.namespace} / ${app.id}, and leaves an Event with your name.`,
      verb: "Kill",
      isDangerous: true,
      submit: (_, signal) => send({ action: "kill" }, signal),
    }),
  );
}
