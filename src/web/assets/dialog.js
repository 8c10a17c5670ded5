// The dialog in which a question is asked. Whatever it has under way stops when it closes.

import { h, render } from "./dom.js";
import { sentence } from "./format.js";

const dialog = document.querySelector("dialog");

addEventListener("hashchange", () => dialog.close());

/**
 * The dialog stays open and shows the message if `submit` throws, or `ifCancelled` if it is cancelled meanwhile.
 * `suggest` resolves to what stands below the field, and is given a function that fills the field in.
 */
export function ask({ title, text, field, suggest, verb, isDangerous, submit, ifCancelled }) {
  const closing = new AbortController();
  let underWay, problem, suggestions;
  const onsubmit = async (event) => {
    event.preventDefault();
    [underWay, problem] = [new AbortController(), null];
    const signal = AbortSignal.any([closing.signal, underWay.signal]);
    draw();
    try {
      await submit(event.target.elements.answer?.value.trim(), signal);
      if (!closing.signal.aborted) dialog.close();
    } catch (error) {
      [underWay, problem] = [null, signal.aborted ? ifCancelled : error.message];
      draw();
    }
  };
  const cancel = (event) => {
    event.preventDefault();
    if (underWay && ifCancelled) underWay.abort();
    else dialog.close();
  };
  const draw = () =>
    closing.signal.aborted ||
    render(
      dialog,
      h(
        "form",
        { onsubmit },
        h("h2", { id: "dialog-title" }, title),
        h("p", text),
        field && h("label", field.label, h("input", { name: "answer", type: field.type, required: true, autocomplete: "off" })),
        suggestions && h("div.suggestions", { key: "suggestions" }, suggestions),
        problem && h("div.notice.bad", { key: "problem", role: "alert" }, sentence(problem)),
        h(
          "div.buttons",
          h("button", { type: "button", onclick: cancel }, "Cancel"),
          h("button", { class: isDangerous ? "danger" : "primary", disabled: Boolean(underWay) }, verb),
        ),
      ),
    );
  // The event of an earlier dialog's closing can come after this one has opened.
  const onclose = () => {
    if (dialog.open) return;
    closing.abort();
    render(dialog);
  };
  dialog.addEventListener("close", onclose, { signal: closing.signal });
  dialog.oncancel = cancel;
  render(dialog);
  draw();
  dialog.showModal();
  suggest?.((answer) => (dialog.querySelector("input").value = answer), closing.signal)
    .catch((error) => h("p.muted", sentence(error.message)))
    .then((content) => {
      suggestions = content;
      draw();
    });
}
