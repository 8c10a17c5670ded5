// The policy in force, and what is wrong with the one that should be.

import { call } from "./client.js";
import { h } from "./dom.js";
import { moment } from "./format.js";
import { empty, notice } from "./parts.js";

/** Past this many lines, numbering them would make the page slow. */
const NUMBERED_UP_TO = 3000;

export const title = () => "Policy";

export const load = () => call("policy");

function listing(text) {
  const lines = text.trimEnd().split("\n");
  const line = (content) => {
    const [, start = "", key, rest = content] = content.match(/^(\s*(?:- )?)([\w./-]+:)(.*)$/) ?? [];
    return h("span.line", { class: /^\s*#/.test(content) && "muted" }, start, key && h("b", key), rest, "\n");
  };
  return h("pre.listing", { tabindex: 0 }, lines.length > NUMBERED_UP_TO ? text : lines.map(line));
}

export function view({ text, since, error, warnings }) {
  const outcome = text ? "The last good policy, below, stays in force." : "New jobs are refused until it is mended.";
  return [
    error && notice("bad", h("b", "The ConfigMap sparkyard-policy cannot be used. "), outcome, h("pre", error)),
    warnings.length > 0 && notice("waiting", h("b", "Weak spots"), h("pre", warnings.join("\n"))),
    h(
      "section.card",
      text ? [h("h2", "In force", h("span.aside.muted", `read at ${moment(since)}`)), listing(text)] : empty("No policy is in force"),
    ),
  ];
}
