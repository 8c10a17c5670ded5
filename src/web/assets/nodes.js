// The nodes, with what is used, held and free on each.

import { call } from "./client.js";
import { h } from "./dom.js";
import { amount, count, number, resourceName, resourcesIn, unitFor } from "./format.js";
import { badge, bar, clipped, empty, filterBox, legend, localTable, tile } from "./parts.js";

export const title = () => "Nodes";

export const load = () => call("nodes");

function resourceColumn(resource) {
  const figures = (node) => ["allocatable", "used", "held", "foreign", "free"].map((name) => node[name][resource] ?? 0);
  const cell = (node) => {
    const [size, used, held, foreign, free] = figures(node);
    if (!size) return h("span.muted", "–");
    const { show, name } = unitFor(resource, size);
    const label = `Spark ${show(used)}, held ${show(held)}, other pods ${show(foreign)}, free ${show(free)} ${name}`;
    return [
      bar(size, label, [
        [node.state === "Ready" ? "maximum" : "closed", 0, size],
        ["used", 0, used],
        ["held", used, used + held],
        ["foreign", used + held, used + held + foreign],
      ]),
      h(
        "div.figures",
        h("span", h("b", show(used)), ` of ${show(size)} ${name}`),
        held > 0 && h("span.is-held", `${show(held)} held`),
        foreign > 0 && h("span", `${show(foreign)} other`),
        h("span.push", node.state === "Ready" ? `${show(free)} free` : "takes no pods"),
      ),
    ];
  };
  const by = (node) => (node.state === "Ready" ? (node.free[resource] ?? 0) : -1);
  return { title: resourceName(resource), note: "by free room", sort: resource, kind: "gauge", by, cell };
}

export function view({ items }, { parameters }) {
  const search = (parameters.search ?? "").trim().toLowerCase();
  const nodes = items.filter((node) => `${node.name} ${node.partition} ${node.state}`.toLowerCase().includes(search));
  const ready = items.filter((node) => node.state === "Ready");
  const resources = resourcesIn(...items.map((node) => node.allocatable));
  const freeTile = (resource) => {
    const free = ready.map((node) => node.free[resource] ?? 0);
    const [sum, most] = [free.reduce((a, b) => a + b, 0), Math.max(0, ...free)];
    return tile(`Free ${resourceName(resource)}`, amount(resource, sum), `at most ${amount(resource, most)} on one node`);
  };
  const plain = (title, name, show) => ({ title, sort: name, by: (node) => node[name], cell: (node) => show(node[name]) });
  const columns = [
    plain("Node", "name", clipped),
    plain("State", "state", badge),
    plain("Partition", "partition", clipped),
    ...resources.map(resourceColumn),
    { ...plain("Spark pods", "sparkPods", number), isNumber: true },
  ];
  return [
    h("div.tiles", tile("Usable", count(ready.length, "node"), `of ${number(items.length)}`), resources.map(freeTile)),
    h(
      "section.card",
      h("div.toolbar", filterBox("search", "Name, state or partition")),
      nodes.length
        ? localTable(columns, nodes, (node) => node.name, parameters, "name")
        : empty(items.length ? "No node matches" : "The cluster has no nodes"),
      legend([
        ["used", "Spark's pods"],
        ["held", "held for pods to come"],
        ["foreign", "other pods"],
        ["maximum", "free"],
        ["closed", "idle, but not usable"],
      ]),
    ),
  ];
}
