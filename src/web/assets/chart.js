// One resource of one queue over time: its children's use, stacked, and the demand that waited on top.

import { h } from "./dom.js";
import { amount, clock, resourceName, unitFor } from "./format.js";
import { legend } from "./parts.js";

const [WIDTH, HEIGHT, LEFT, TOP, BOTTOM] = [400, 132, 36, 8, 114];
const COLOURS = 6;

const lastName = (path) => path.slice(path.lastIndexOf(".") + 1);

/** The next round number whose half is round too. */
function roundedUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return [1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10].map((step) => step * power).find((round) => round >= value);
}

export function chart(queue, resource, trend) {
  const all = trend.series.filter((series) => series.resource === resource);
  const own = all.find((series) => series.queue === queue.path);
  // Every series ends now and begins with its first use. Nothing is known of the time before the longest.
  const known = Math.max(1, ...trend.series.map((series) => series.used.length));
  const length = Math.max(2, known);
  const padded = (values = []) => [...Array(length - values.length).fill(known === 1 ? (values[0] ?? 0) : 0), ...values];
  const [used, waiting, zero] = [padded(own?.used), padded(own?.waiting), padded()];
  const guarantee = queue.guarantee[resource] ?? 0;
  const peak = Math.max(guarantee, ...used) || queue.maximum[resource] || unitFor(resource, 0).divisor * 2;
  // A long backlog would flatten everything else.
  const highest = Math.min(2 * peak, Math.max(peak, ...used.map((value, index) => value + waiting[index])));
  const unit = unitFor(resource, highest);
  const top = roundedUp(highest / unit.divisor) * unit.divisor;

  const x = (index) => LEFT + ((WIDTH - LEFT) * index) / (length - 1);
  const y = (value) => BOTTOM - ((BOTTOM - TOP) * Math.min(value, top)) / top;
  const points = (values) => values.map((value, index) => `${x(index).toFixed(1)},${y(value).toFixed(1)}`);
  const area = (kind, lower, upper) =>
    h("polygon", { class: kind, points: [...points(upper), ...points(lower).reverse()].join(" ") });
  const plus = (a, b) => a.map((value, index) => value + b[index]);
  const timeAt = (index) => clock((trend.end || Date.now()) - (length - 1 - index) * trend.stepSeconds * 1000);

  const children = all.filter((series) => series !== own).sort((a, b) => a.queue.localeCompare(b.queue));
  const names = [...new Set(trend.series.map((series) => series.queue))].filter((name) => name !== queue.path).sort();
  // A child has one colour in all charts, unless there are too few colours for that.
  const colour = (index) => `series-${names.length > COLOURS ? index % COLOURS : names.indexOf(children[index].queue)}`;
  let stacked = zero;
  const layers = children.map((child, index) => {
    const below = stacked;
    stacked = plus(below, padded(child.used));
    return area(colour(index), below, stacked);
  });
  const hasRest = used.some((value, index) => value > stacked[index] * 1.001);
  const restKind = children.length ? "foreign" : "used";
  const hasBorrowed = !children.length && used.some((value) => value > guarantee * 1.001);
  const level = (kind, value) => h("line", { class: kind, x1: LEFT, x2: WIDTH, y1: y(value), y2: y(value) });
  const readout = (value, index) =>
    h(
      "rect.readout",
      { x: x(index - 0.5), y: TOP, width: x(1) - LEFT, height: BOTTOM - TOP },
      h("title", `${timeAt(index)}: ${amount(resource, value)} in use, ${amount(resource, waiting[index])} waiting`),
    );

  return h(
    "figure.chart",
    { key: resource },
    h("figcaption", resourceName(resource), h("span.muted", ` ${unit.name}`)),
    h(
      "svg",
      { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": `Recent use of ${resourceName(resource)}` },
      [0, top / 2, top].map((value) => [
        level("grid", value),
        h("text", { x: LEFT - 6, y: y(value) + 3, "text-anchor": "end" }, unit.show(value)),
      ]),
      area("waiting", used, plus(used, waiting)),
      hasRest && area(restKind, stacked, used),
      hasBorrowed && area("borrowed", used.map((value) => Math.min(value, guarantee)), used),
      layers,
      guarantee > 0 && level("guarantee", guarantee),
      h("text", { x: LEFT, y: HEIGHT - 3 }, timeAt(0)),
      h("text", { x: WIDTH, y: HEIGHT - 3, "text-anchor": "end" }, timeAt(length - 1)),
      used.map(readout),
    ),
    legend([
      ...children.map((child, index) => [colour(index), lastName(child.queue)]),
      ...(hasRest ? [[restKind, children.length ? "others" : "used"]] : []),
      ...(hasBorrowed ? [["borrowed", "borrowed"]] : []),
      ...(waiting.some(Boolean) ? [["waiting", "waiting"]] : []),
      ...(queue.path === "root" ? [] : [["dashed", "guarantee"]]),
    ]),
  );
}
