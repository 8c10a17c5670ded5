// The bill: what was used in a month and what it cost, by queue, user or another column.

import { call, link } from "./client.js";
import { h } from "./dom.js";
import { moment, number, percent, sentence } from "./format.js";
import { bar, choices, clipped, empty, localTable, notice, tile } from "./parts.js";

const GROUPINGS = {
  queue: "queue",
  user: "user",
  both: "queue,user",
  namespace: "namespace",
  partition: "partition,spot",
  tags: "tags",
  day: "day",
};
const SEARCHABLE = ["queue", "user", "namespace"];
const money = new Intl.NumberFormat("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 }).format;
const hours = (seconds) => number(seconds / 3600);

/** Each has a title, a name to sort by, its figure in a row, and how that is shown. */
const USED = [
  ["Runs", "runs", (row) => row.runs, number],
  ["Core-hours", "coreSeconds", (row) => row.withinGuarantee.coreSeconds + row.borrowed.coreSeconds, hours],
  ["Memory GiB-hours", "memoryMibSeconds", (row) => row.memoryMibSeconds / 1024, hours],
  ["GPU-hours", "gpuSeconds", (row) => row.gpuSeconds, hours],
];
const COST = ["Cost", "cost", (row) => row.cost, money];
const BORROWED_COST = ["Cost of borrowed", "borrowedCost", (row) => row.borrowed.cost, money];
const GUARANTEED = ["Core-hours within guarantee", "guaranteed", (row) => row.withinGuarantee.coreSeconds, hours];
const BORROWED = ["Core-hours borrowed", "borrowed", (row) => row.borrowed.coreSeconds, hours];
const ESTIMATED = ["Core-hours estimated", "estimated", (row) => row.estimated.coreSeconds, hours];

const groupingOf = ({ by }) => (Object.hasOwn(GROUPINGS, by) ? by : "queue");
const queryOf = (parameters) => ({ month: parameters.month || "latest", by: GROUPINGS[groupingOf(parameters)] });

export const title = () => "Usage";

export const load = ({ parameters }) => call("usage", queryOf(parameters));

async function download(button, query) {
  try {
    const href = URL.createObjectURL(await call("usage", { ...query, format: "csv" }));
    Object.assign(document.createElement("a"), { href, download: `sparkyard-usage-${query.month}.csv` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 10000);
  } catch (error) {
    button.setCustomValidity(sentence(error.message));
    button.reportValidity();
  }
}

function nameColumn(name) {
  const text = (row) => (name === "spot" ? (row.spot ? "yes" : "no") : row[name] || "–");
  const href = (row) => (SEARCHABLE.includes(name) && !row[name].startsWith("(") ? link("apps", { [name]: row[name] }) : null);
  return { title: sentence(name), sort: name, by: text, cell: (row) => clipped(text(row), href(row)) };
}

export function view({ items, by, months, until, notes }, { parameters }) {
  if (!months.length) return h("section.card", empty("Nothing has run yet", "Core-, memory- and GPU-hours appear here, by month."));
  const [month, grouping] = [parameters.month || months.at(-1), groupingOf(parameters)];
  const total = ([, , of]) => items.reduce((sum, row) => sum + of(row), 0);
  const ifAny = (figure, ...shown) => (total(figure) > 0 ? shown : []);
  const [, , cores] = USED[1];
  const all = total(USED[1]);
  const share = (row) => {
    const text = percent(cores(row), all);
    return h("div.share", bar(all, text, [["maximum", 0, all], ["used", 0, cores(row)]]), text);
  };
  const figures = [...USED, GUARANTEED, BORROWED, ...ifAny(ESTIMATED, ESTIMATED), ...ifAny(COST, COST, BORROWED_COST)];
  const columns = [
    ...by.map(nameColumn),
    { title: "Share of core-hours", kind: "gauge", cell: share },
    ...figures.map(([title, sort, of, show]) => ({ title, sort, by: of, cell: (row) => show(of(row)), isNumber: true })),
  ];
  const isClosed = items.length > 0 && items[0].closed;
  return [
    notes.map((note) => notice("waiting", `${note}.`)),
    h("div.tiles", [...USED, ...ifAny(COST, COST)].map((figure) => tile(figure[0], figure[3](total(figure)), `in ${month}`))),
    h(
      "section.card",
      h(
        "div.toolbar",
        choices("Month", months.toReversed().map((name) => [name, { month: name, page: "" }, name === month])),
        h("span.label", "By"),
        choices("Grouping", Object.keys(GROUPINGS).map((by) => [by, { by, page: "", sort: "" }, by === grouping])),
        h("button.push", { onclick: ({ target }) => download(target, { ...queryOf(parameters), month }) }, "Download CSV"),
      ),
      localTable(columns, items, (row) => JSON.stringify(by.map((name) => row[name])), parameters, grouping === "day" ? "day" : "-coreSeconds"),
      h(
        "p.muted",
        "Requests times the time on a node, for the queue and the day (UTC) in which they were used. ",
        isClosed ? "This month is closed, and will not change." : `The figures go up to ${moment(until)}.`,
      ),
    ),
  ];
}
