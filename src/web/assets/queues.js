// The tree of queues, and the chosen one in full.

import { chart } from "./chart.js";
import { appLink, call, here, link, reload } from "./client.js";
import { h } from "./dom.js";
import { amount, amounts, appName, count, number, percent, resourceName, resourcesIn, unitFor } from "./format.js";
import { badge, bar, choices, clipped, empty, facts, filterBox, legend, notice, pageNumber, pager, table, tile } from "./parts.js";

const ROWS_PER_PAGE = 200;
const USERS_SHOWN = 20;
/** In a larger tree, parents start closed. */
const OPEN_UP_TO = 60;
const toggled = new Set();

export const title = () => "Queues";

export async function load({ parameters: { queue, partition } }) {
  const gone = (error) => (error.status === 404 ? null : Promise.reject(error));
  const one = call(`queues/${encodeURIComponent(queue || "root")}`, { partition }).catch(gone);
  const [{ items }, chosen] = await Promise.all([call("queues"), one]);
  return { items, chosen };
}

function figures(queue, resource) {
  const names = ["guarantee", "maximum", "used", "held", "waiting", "borrowed"];
  return Object.fromEntries(names.map((name) => [name, queue[name][resource] ?? 0]));
}

/** A partition's size, or what is in use if that is more, as when its nodes are cordoned. */
function extent(root, resource) {
  const { maximum, used, held } = figures(root, resource);
  return Math.max(maximum, used + held);
}

/** With no `size`, the bar is as long as suits this queue. Held room is borrowed too, if it is above the guarantee. */
function queueBar(queue, resource, unit, size) {
  const all = figures(queue, resource);
  const { guarantee, maximum, used, held, waiting, borrowed } = all;
  const taken = used + held;
  const label = Object.entries(all).map(([name, value]) => `${name} ${unit.show(value)}`);
  const fitted = Math.max(Math.min(maximum, 1.5 * guarantee), Math.min(taken + waiting, 1.5 * maximum), taken) || maximum;
  return bar(size ?? fitted, `${resourceName(resource)}: ${label.join(", ")} ${unit.name}`, [
    ["maximum", 0, maximum],
    ["guarantee", 0, guarantee],
    ["used", 0, Math.min(used, taken - borrowed)],
    ["borrowed", taken - borrowed, taken],
    ["held", used, taken],
    ["waiting", taken, taken + waiting],
    ["cap", 0, maximum <= (size ?? fitted) ? maximum : 0],
    ["mark", 0, guarantee],
  ]);
}

function resourceColumn(root, resource, isFitted) {
  const size = extent(root, resource);
  const unit = unitFor(resource, size);
  const cell = (queue) => {
    const { guarantee, maximum, used, held, waiting, borrowed } = figures(queue, resource);
    const extra = (kind, value) => value > 0 && h("span", { class: `is-${kind}` }, `${unit.show(value)} ${kind}`);
    return [
      queueBar(queue, resource, unit, isFitted ? null : size),
      h(
        "div.figures",
        h("span", h("b", unit.show(used)), ` of ${unit.show(guarantee)}`, maximum < root.maximum[resource] && `, max ${unit.show(maximum)}`),
        extra("borrowed", borrowed),
        extra("held", held),
        extra("waiting", waiting),
        extra("observed", queue.observed?.[resource]),
      ),
    ];
  };
  return { title: resourceName(resource), note: `${unit.name} used of guaranteed`.trim(), kind: "gauge", cell };
}

/** The nearest parent at or above a queue's path: a leaf that has become a parent drains below that parent. */
function parentOf({ path, leaf }, parents) {
  const names = path.split(".").slice(0, leaf ? undefined : -1);
  while (names.length && !parents.has(names.join("."))) names.pop();
  return names.join(".");
}

/** Depth first, without what is closed or does not match. */
function rowsOf(queues, search, chosenPath) {
  const parents = new Set(queues.filter(({ leaf }) => !leaf).map(({ path }) => path));
  const children = Map.groupBy(queues, (queue) => parentOf(queue, parents));
  const starves = (queue) => (queue.leaf ? queue.starved : children.get(queue.path)?.some(starves));
  const walk = (queue, depth) => {
    const below = queue.leaf ? [] : (children.get(queue.path) ?? []);
    const startsOpen = depth === 0 || queues.length <= OPEN_UP_TO || chosenPath?.startsWith(`${queue.path}.`) === true;
    const isOpen = search !== "" || startsOpen !== toggled.has(queue.path);
    const rest = isOpen ? below.toSorted((a, b) => a.path.localeCompare(b.path)).flatMap((child) => walk(child, depth + 1)) : [];
    const isTwin = queue.leaf && parents.has(queue.path);
    const marks = { isTwin, hidesStarved: !queue.leaf && !isOpen && starves(queue), isSelected: queue.path === chosenPath && !isTwin };
    const row = { ...queue, ...marks, depth, isOpen, hasChildren: below.length > 0 };
    return rest.length || queue.path.toLowerCase().includes(search) ? [row, ...rest] : [];
  };
  return walk(children.get("")[0], 0);
}

/** On a narrow screen the chosen queue stands below the tree. */
function showPanel() {
  const aside = document.querySelector("aside");
  if (getComputedStyle(aside).position === "static") aside.scrollIntoView();
}

function nameCell(queue) {
  const onclick = () => {
    if (!toggled.delete(queue.path)) toggled.add(queue.path);
    reload();
  };
  const label = `Queues in ${queue.path}`;
  const name = queue.isTwin ? "(earlier jobs)" : queue.path.split(".").pop();
  return h(
    "div.branch",
    { style: `padding-left:${queue.depth * 16}px` },
    queue.hasChildren ? h("button.twist", { onclick, "aria-expanded": String(queue.isOpen), "aria-label": label }) : h("span.twist"),
    h("a.clipped.lead", { href: here({ queue: queue.path }), title: queue.path, onclick: showPanel }, name),
    queue.starved && h("span", { title: "It waits for room that its guarantee covers" }, badge("starved")),
    queue.hidesStarved && badge("starved below"),
    queue.stopped && badge("stopped"),
    queue.origin !== "configured" && badge(queue.origin),
  );
}

function appsCell({ path, runningApps, waitingApps }) {
  const to = (more) => link("apps", { queue: path, ...more });
  return [
    h("a", { href: to({ state: "SUBMITTED,ACCEPTED,RUNNING" }), class: !runningApps && "muted" }, `${number(runningApps)} running`),
    waitingApps > 0 && h("div.figures", h("a.is-waiting", { href: to({ waiting: true }) }, `${number(waitingApps)} waiting`)),
  ];
}

function tiles(root, resources) {
  const ofResource = (resource) => {
    const { maximum, used } = figures(root, resource);
    if (!maximum && used) return tile(resourceName(resource), amount(resource, used), "in use on nodes that take no more pods");
    const unit = unitFor(resource, maximum);
    return tile(resourceName(resource), percent(used, maximum), `${unit.show(used)} of ${unit.show(maximum)} ${unit.name}`);
  };
  return h(
    "div.tiles",
    resources.map(ofResource),
    tile("Running", count(root.runningApps, "application"), count(root.grantedPods, "pod")),
    tile(
      "Waiting",
      count(root.waitingPods, "pod"),
      root.waitingPods ? h("a", { href: link("apps", { waiting: true }) }, "See why") : "Nothing is held up",
    ),
  );
}

function users({ path, users }) {
  const busiest = users.toSorted((a, b) => (b.used.cpu ?? 0) - (a.used.cpu ?? 0)).slice(0, USERS_SHOWN);
  const columns = [
    { title: "User", cell: ({ name }) => clipped(name, link("apps", { queue: path, user: name })) },
    { title: "Apps", isNumber: true, cell: (user) => user.runningApps + user.waitingApps },
    { title: "Uses", cell: (user) => [amounts(user.used), user.held && h("div.is-held", `held: ${amounts(user.held)}`)] },
    { title: "Waits for", cell: (user) => amounts(user.waiting) },
  ];
  return [
    h("h3", users.length > USERS_SHOWN ? `The ${USERS_SHOWN} busiest of ${users.length} users` : "Users"),
    users.length ? table(columns, busiest, ({ name }) => name) : h("p.muted", "Nobody has an application here."),
  ];
}

function heldRoom(apps) {
  const columns = [
    { title: "Application", cell: (app) => clipped(appName(app), appLink(app.uid)) },
    { title: "User", cell: (app) => clipped(app.user) },
    { title: "Held", cell: (app) => amounts(app.held) },
  ];
  return apps.length > 0 && [h("h3", "Room is held for"), table(columns, apps, (app) => app.uid)];
}

function panel({ queue, heldFor, settings, trend }, resources) {
  const { maxDriverShare, minUserShare, preemptible, ordering, userLimitFactor, ...limits } = settings;
  const ofLeaf = {
    ordering,
    preemptible: String(preemptible),
    maxDriverShare: percent(maxDriverShare, 1),
    minUserShare: percent(minUserShare, 1),
    userLimitFactor,
  };
  return [
    h("h2", clipped(queue.path), h("a.aside", { href: link("apps", { queue: queue.path }) }, "Applications")),
    queue.starved &&
      notice("bad", "It waits for room that its guarantee covers. ", h("a", { href: link("apps", { queue: queue.path, waiting: true }) }, "See why.")),
    // Use is only sampled while the queue has a maximum, so such a chart would wrongly show none.
    resources.filter((name) => queue.maximum[name] || !queue.used[name]).map((name) => chart(queue, name, trend)),
    heldRoom(heldFor),
    users(queue),
    queue.path !== "root" && [
      h("h3", "Limits"),
      facts([
        ["Guarantee", amounts(queue.guarantee)],
        ["Maximum", amounts(queue.maximum)],
        ...Object.entries({ ...(queue.leaf && ofLeaf), ...limits }),
      ]),
    ],
  ];
}

export function view({ items, chosen }, { parameters }) {
  const partitions = [...new Set(items.map((queue) => queue.partition))];
  const partition = parameters.partition || "default";
  const queues = items.filter((queue) => queue.partition === partition);
  const root = queues.find((queue) => queue.path === "root");
  if (!root) return empty("There is no such partition", h("a", { href: link("queues") }, "Show the default one"));
  const resources = resourcesIn({ cpu: 0, memory: 0 }, root.maximum, root.used, root.held);
  const isFitted = parameters.scale === "queue";
  const rows = rowsOf(queues, (parameters.search ?? "").trim().toLowerCase(), parameters.queue);
  const page = pageNumber(parameters);
  const columns = [
    { title: "Queue", cell: nameCell },
    ...resources.map((resource) => resourceColumn(root, resource, isFitted)),
    { title: "Applications", isNumber: true, cell: appsCell },
  ];
  const toPartition = (name) => {
    const { waitingPods } = items.find((queue) => queue.partition === name);
    const elsewhere = name !== partition && waitingPods > 0 && h("span.count.is-waiting", `${number(waitingPods)} waiting`);
    return [[name, elsewhere], { partition: name, queue: "", page: "" }, name === partition];
  };
  return [
    tiles(root, resources),
    h(
      "div.split",
      h(
        "section.card",
        h(
          "div.toolbar",
          filterBox("search", "Find a queue"),
          partitions.length > 1 && [h("span.label", "Partition"), choices("Partition", partitions.map(toPartition))],
          h("span.label.push", "Scale"),
          choices("Scale", [["cluster", { scale: "" }, !isFitted], ["queue", { scale: "queue" }, isFitted]]),
        ),
        rows.length
          ? table(columns, rows.slice((page - 1) * ROWS_PER_PAGE, page * ROWS_PER_PAGE), (row) => `${row.path} ${row.leaf}`)
          : empty("No queue matches"),
        pager(page, rows.length, ROWS_PER_PAGE),
        legend([
          ["used", "used"],
          ["borrowed", "borrowed"],
          ["held", "held for executors"],
          ["waiting", "waiting"],
          ["guarantee", "guaranteed, idle"],
          ["maximum", "may be borrowed, up to the maximum"],
        ]),
      ),
      h("aside.card", chosen ? panel(chosen, resources) : empty("This queue does not exist here", "A created queue goes when it is idle.")),
    ),
  ];
}
