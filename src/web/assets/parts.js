// The pieces that several pages share.

import { here, replace, route } from "./client.js";
import { h } from "./dom.js";
import { number, sentence, shortUser } from "./format.js";

export const PAGE_SIZE = 50;

const TONES = {
  good: ["FINISHED", "Ready"],
  active: ["RUNNING", "Running"],
  waiting: ["SUBMITTED", "ACCEPTED", "Waiting", "Granted", "Starting", "Cordoned", "stopped", "draining"],
  bad: ["FAILED", "NotReady", "starved", "starved below"],
};

export function badge(word) {
  const tone = Object.keys(TONES).find((name) => TONES[name].includes(word));
  return h("span.badge", { class: tone }, word === word.toUpperCase() ? sentence(word.toLowerCase()) : word);
}

/** Somebody's text, cut to its column, in full on hover. */
export const clipped = (text, href) => h(href ? "a.clipped" : "span.clipped", { title: text, href }, shortUser(text));

export const empty = (title, ...more) => h("div.empty", h("strong", title), more.length > 0 && h("p", more));

export const notice = (tone, ...content) => h("div.notice", { class: tone, role: "status" }, content);

export const card = (title, ...content) => h("section.card", { key: title }, h("h2", title), content);

export const tile = (label, value, ...more) => h("div.tile", h("span.label", label), h("strong", value), more);

/** Pairs of a label and a value; those without a value are left out. */
export const facts = (pairs) =>
  h("dl.facts", pairs.filter(([, value]) => value || value === 0).map(([label, value]) => [h("dt", label), h("dd", value)]));

export const legend = (entries) =>
  h("ul.legend", entries.map(([kind, label]) => h("li", h("i", { class: kind }), label)));

/** Segments of `[kind, from, to]` on a scale from 0 to `size`. */
export function bar(size, label, segments) {
  const at = (value) => (size ? Math.min(100, (100 * value) / size) : 0);
  const segment = ([kind, from, to]) =>
    to > from && h("i", { key: kind, class: kind, style: `left:${at(from)}%;width:${at(to) - at(from)}%` });
  return h("div.bar", { role: "img", "aria-label": label, title: label }, segments.map(segment));
}

/** Links of `[label, changes, isCurrent]`, of which one is chosen. */
export const choices = (name, entries) =>
  h(
    "nav.choices",
    { "aria-label": name, key: name },
    entries.map(([label, changes, isCurrent]) => h("a", { href: here(changes), "aria-current": isCurrent && "true" }, label)),
  );

/** It always shows what the address says. */
export function filterBox(name, label) {
  const oninput = ({ target }) => replace({ [name]: target.value, page: "" });
  const value = route().parameters[name] ?? "";
  return h("input", { key: name, name, type: "search", placeholder: label, "aria-label": label, value, oninput });
}

/**
 * Columns are `{title, note, cell, isNumber, kind, sort}`. One with `sort` links to its order; figures fall first.
 * On a narrow screen each row is a block, in which every cell shows its column's title.
 */
export function table(columns, rows, keyOf, order = "") {
  const gauges = columns.filter(({ kind }) => kind === "gauge").length;
  const heading = ({ title, note, isNumber, sort, kind }) => {
    const direction = sort && { [sort]: "ascending", [`-${sort}`]: "descending" }[order];
    const falls = direction ? direction === "ascending" : isNumber || kind === "gauge";
    const words = [title, note && h("span.muted", ` ${note}`)];
    const content = sort ? h("a", { href: here({ sort: (falls ? "-" : "") + sort, page: "" }) }, words) : words;
    const style = kind === "gauge" ? `width:${Math.min(36, 72 / gauges)}%` : null;
    return h("th", { scope: "col", style, class: isNumber && "number", "aria-sort": direction }, content);
  };
  const row = (item) =>
    h(
      "tr",
      { key: keyOf(item), class: item.isSelected && "selected" },
      columns.map(({ title, note, cell, isNumber, kind, sort }) =>
        h("td", { class: isNumber ? "number" : kind, "data-title": note && !sort ? `${title}, ${note}` : title }, cell(item)),
      ),
    );
  return h("div.scroll", h("table", h("thead", h("tr", columns.map(heading))), h("tbody", rows.map(row))));
}

export const pageNumber = (parameters) => Math.min(1e6, Math.max(1, parseInt(parameters.page, 10) || 1));

export function pager(page, total, size = PAGE_SIZE) {
  const last = Math.max(1, Math.ceil(total / size));
  const step = (label, to) =>
    h("a.button", { href: to === page ? null : here({ page: to }), "aria-disabled": to === page && "true" }, label);
  const range = page > last ? "None" : `${number((page - 1) * size + 1)}–${number(Math.min(total, page * size))}`;
  return (
    (last > 1 || page > 1) &&
    h(
      "nav.pager",
      { "aria-label": "Pages" },
      h("span", `${range} of ${number(total)}`),
      step("First", 1),
      step("Previous", Math.min(last, Math.max(1, page - 1))),
      step("Next", Math.min(last, page + 1)),
      step("Last", last),
    )
  );
}

/** A table that is sorted and paged here, by its columns' `by`. */
export function localTable(columns, rows, keyOf, parameters, usualOrder) {
  const order = parameters.sort || usualOrder;
  const by = columns.find(({ sort }) => sort === order.replace(/^-/, ""))?.by ?? (() => 0);
  const sign = order.startsWith("-") ? -1 : 1;
  const sorted = rows.toSorted((a, b) => sign * ((by(a) > by(b)) - (by(a) < by(b))));
  const page = pageNumber(parameters);
  return [table(columns, sorted.slice((page - 1) * PAGE_SIZE, page * PAGE_SIZE), keyOf, order), pager(page, rows.length)];
}
