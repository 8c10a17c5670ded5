// What each queue and user has cost, month by month.

import { call, link } from "./client.js";
import { h } from "./dom.js";
import { number, percent } from "./format.js";
import { bar, choices, clipped, empty, localTable, tile } from "./parts.js";

const SUMS = ["runs", "coreSeconds", "memoryMibSeconds", "gpuSeconds"];
const GROUPINGS = { queue: ["queue"], user: ["user"], both: ["queue", "user"] };
const FIGURES = [
  ["Runs", "runs", 1],
  ["Core-hours", "coreSeconds", 3600],
  ["Memory GiB-hours", "memoryMibSeconds", 3600 * 1024],
  ["GPU-hours", "gpuSeconds", 3600],
];

export const title = () => "Usage";

export const load = () => call("usage");

const total = (rows) => Object.fromEntries(SUMS.map((name) => [name, rows.reduce((sum, row) => sum + row[name], 0)]));

/** A spreadsheet would run a name that begins like a formula. */
const csvCell = (value) =>
  typeof value === "number" ? value : `"${value.replace(/^(?=\s*[=+\-@])/, "'").replaceAll('"', '""')}"`;

function download(month, names, rows) {
  const lines = [names, ...rows.map((row) => names.map((name) => csvCell(row[name])))];
  const href = URL.createObjectURL(new Blob([lines.map((line) => `${line.join()}\r\n`).join("")], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: `sparkyard-usage-${month}.csv` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 10000);
}

export function view({ items }, { parameters }) {
  if (!items.length) return h("section.card", empty("Nothing has run yet", "Core-, memory- and GPU-hours appear here, by month."));
  const months = [...new Set(items.map((row) => row.month))].sort().reverse();
  const month = parameters.month || months[0];
  const grouping = Object.hasOwn(GROUPINGS, parameters.by) ? parameters.by : "queue";
  const names = GROUPINGS[grouping];
  const keyOf = (row) => JSON.stringify(names.map((name) => row[name]));
  const groups = Map.groupBy(items.filter((row) => row.month === month), keyOf);
  const rows = [...groups.values()].map((group) => ({ ...group[0], ...total(group) }));
  const all = total(rows);
  const share = ({ coreSeconds }) => {
    const text = percent(coreSeconds, all.coreSeconds);
    return h("div.share", bar(all.coreSeconds, text, [["maximum", 0, all.coreSeconds], ["used", 0, coreSeconds]]), text);
  };
  const column = (title, name, cell) => ({ title, sort: name, by: (row) => row[name], cell: (row) => cell(row[name]) });
  const columns = [
    ...names.map((name) => column(name === "user" ? "User" : "Queue", name, (text) => clipped(text, link("apps", { [name]: text })))),
    { title: "Share of core-hours", kind: "gauge", cell: share },
    ...FIGURES.map(([title, name, unit]) => ({ ...column(title, name, (value) => number(value / unit)), isNumber: true })),
  ];
  return [
    h("div.tiles", FIGURES.map(([title, name, unit]) => tile(title, number(all[name] / unit), `in ${month}`))),
    h(
      "section.card",
      h(
        "div.toolbar",
        choices("Month", months.map((name) => [name, { month: name, page: "" }, name === month])),
        h("span.label", "By"),
        choices("Grouping", Object.keys(GROUPINGS).map((by) => [by, { by, page: "" }, by === grouping])),
        h("button.push", { onclick: () => download(month, ["month", ...names, ...SUMS], rows) }, "Download CSV"),
      ),
      localTable(columns, rows, keyOf, parameters, "-coreSeconds"),
      h("p.muted", "Requests times time. A run counts in the month (UTC) in which it ended, and a live one in this month."),
    ),
  ];
}
