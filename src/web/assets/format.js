// Amounts, times and names as people read them.

const formats = [0, 1, 2].map((digits) => new Intl.NumberFormat("en", { maximumFractionDigits: digits }));
const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];

export const number = (value) => formats[Math.abs(value) >= 100 ? 0 : Math.abs(value) >= 1 ? 1 : 2].format(value);
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const percent = (part, whole) => `${whole ? Math.round((100 * part) / whole) : 0}%`;
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** The long start that all service accounts share would hide the part that tells them apart. */
export const shortUser = (user) => user.replace(/^system:serviceaccount:/, "…:");

/** As its author wrote it. */
export const appName = (app) => app.displayName ?? app.name;

export const resourceName = (resource) =>
  ({ cpu: "CPU", memory: "Memory", "nvidia.com/gpu": "GPU" })[resource] ?? resource;

/** The unit that suits amounts of about `size`, so that all figures of one column share it. */
export function unitFor(resource, size) {
  const power = Math.min(5, Math.max(0, Math.floor(Math.log2(size / 2 || 2 ** 30) / 10)));
  const [divisor, name] =
    resource === "cpu" ? [1000, "cores"] : resource === "memory" ? [1024 ** power, BYTE_UNITS[power]] : [1, ""];
  return { name, divisor, show: (value) => number(value / divisor) };
}

export function amount(resource, value = 0) {
  const unit = unitFor(resource, 2 * value);
  if (resource === "cpu") return count(value / 1000, "core");
  return `${unit.show(value)} ${unit.name || resourceName(resource)}`;
}

const QUOTED_OR_AMOUNT = /"(?:[^"\\]|\\.)*"|(?<![\w./-])(?:cpu (\d+)(m?)|memory (\d+)(?:([KMGTP])i)?)\b(?!\.\d)/g;

/** One of the server's sentences, with amounts such as `cpu 6400m` in the units of the rest of the page. */
export const inPageUnits = (text) =>
  text?.replace(QUOTED_OR_AMOUNT, (quoted, cpu, milli, memory, prefix) => {
    if (cpu) return amount("cpu", cpu * (milli ? 1 : 1000));
    return memory ? amount("memory", memory * 1024 ** ("KMGTP".indexOf(prefix) + 1)) : quoted;
  });

/** The names in any of these vectors: CPU, memory, then the others. */
export function resourcesIn(...vectors) {
  const names = new Set(vectors.flatMap((vector) => Object.keys(vector)));
  return [...["cpu", "memory"].filter((name) => names.delete(name)), ...[...names].sort()];
}

export const amounts = (vector) =>
  resourcesIn(vector).map((resource) => amount(resource, vector[resource])).join(", ") || "–";

export function duration(seconds) {
  const [days, hours, minutes] = [seconds / 86400, (seconds % 86400) / 3600, (seconds % 3600) / 60].map(Math.floor);
  if (days) return `${days}d ${hours}h`;
  if (hours) return `${hours}h ${minutes}m`;
  return minutes ? `${minutes}m ${Math.floor(seconds % 60)}s` : `${Math.max(0, Math.floor(seconds))}s`;
}

const two = (value) => String(value).padStart(2, "0");

export function clock(millis) {
  const date = new Date(millis);
  return [date.getHours(), date.getMinutes(), date.getSeconds()].map(two).join(":");
}

/** An application's expected start or end with its range, or why there is none. */
export function expectation(app) {
  const [label, time, range] = app.granted
    ? ["Expected end", app.expectedEnd, app.expectedEndRange]
    : ["Expected start", app.expectedStart, app.expectedStartRange];
  const note = app.forecastNote;
  if (!time) return { label, text: note && `not known, as ${note}` };
  const likely = `${moment(range.earliest)} ${range.latest ? `to ${moment(range.latest)}` : "or later"}`;
  return { label, time, text: `about ${moment(time)} (${likely})${note ? `, ${note}` : ""}` };
}

/** In the reader's time zone, with the day unless it is today. */
export function moment(millis) {
  const date = new Date(millis);
  const day = [date.getFullYear(), date.getMonth() + 1, date.getDate()].map(two).join("-");
  return date.toDateString() === new Date().toDateString() ? clock(millis) : `${day} ${clock(millis)}`;
}
