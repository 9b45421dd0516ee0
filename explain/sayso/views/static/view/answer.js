// The answer. A part of it is chosen by dragging, by a click on a token, or with Shift and the arrow keys.

import { renderTurn } from "./conversation.js";
import { createElement, setChildren, getStepIndex } from "./dom.js";
import { setShade } from "./value_table.js";

/** Calls `onChoose` with the first and the last chosen token, or with null for the whole answer. */
export function createAnswerView(result, onChoose, signal) {
  if (result.value.name === "label_margin") {
    const { label, labels } = result.value;
    const others = createElement("span.fixed", {}, `, against ${labels.filter((other) => other !== label).join(", ")}`);
    return {
      node: createElement(
        "div.answer",
        {},
        renderTurn("label", createElement("div.said", { dir: "auto" }, label, others)),
      ),
      trace() {},
    };
  }
  if (!result.token_values) {
    const textElement = result.answer
      ? createElement("div.said", { dir: "auto" }, result.answer)
      : createElement("div.said.fixed", {}, "(empty)");
    return { node: createElement("div.answer", {}, renderTurn("answer", textElement)), trace() {} };
  }
  const tokens = result.answer_tokens.map((text, i) =>
    createElement(
      text ? "span.token" : "span.token.stop",
      { "data-token": i, title: text ? null : "The model's stop token" },
      text,
    ),
  );
  const label = "The answer. Arrow keys choose a token, Shift extends the choice, and Escape clears it";
  const textElement = createElement(
    "div.said",
    { dir: "auto", tabindex: 0, role: "group", "aria-label": label },
    tokens,
  );
  const hint = createElement("div.hint", { role: "status" });
  let anchor = null;
  let head = null;

  function choose(from, to = from) {
    if (from === anchor && to === head) return;
    [anchor, head] = [from, to];
    const span = from === null ? null : [Math.min(from, to), Math.max(from, to)];
    tokens.forEach((token, i) => token.classList.toggle("chosen", !!span && span[0] <= i && i <= span[1]));
    describeSelection(span);
    onChoose(span);
  }

  function clear() {
    getSelection().removeAllRanges();
    choose(null);
    textElement.focus({ preventScroll: true });
  }

  function describeSelection(span) {
    if (!span) return setChildren(hint, "Select a part of the answer to see what had a say in it.");
    const text = result.answer_tokens.slice(span[0], span[1] + 1).join("");
    const part = text.trim()
      ? createElement("q", {}, createElement("bdi", {}, text.trim()))
      : text
        ? "white space"
        : "the stop token";
    setChildren(
      hint,
      createElement("span.part", {}, "Values for ", part),
      createElement("button.link", { onclick: clear }, "Show the whole answer"),
    );
  }

  textElement.addEventListener("click", ({ target }) => {
    if (!target.dataset.token || !getSelection().isCollapsed) return;
    const token = +target.dataset.token;
    choose(anchor === token && head === token ? null : token);
  });
  textElement.addEventListener("keydown", (event) => {
    if (event.key === "Escape") return clear();
    const next = getStepIndex(event, head ?? -1, tokens.length);
    if (next === undefined) return;
    getSelection().removeAllRanges();
    choose(event.shiftKey ? (anchor ?? next) : next, next);
  });
  const followSelection = () => {
    const selection = getSelection();
    if (selection.isCollapsed || !textElement.contains(selection.anchorNode)) return;
    const inside = [...tokens.keys()].filter((i) => overlaps(selection.getRangeAt(0), tokens[i].firstChild));
    if (inside.length) choose(inside[0], inside.at(-1));
  };
  document.addEventListener("selectionchange", followSelection, { signal });
  describeSelection(null);

  const largest = result.token_values.reduce((most, row) => Math.max(most, ...row.map(Math.abs)), 0) || 1;
  return {
    node: createElement("div.answer", {}, renderTurn("answer", createElement("div", {}, textElement, hint))),
    /** Colour the tokens by one player's say in each, or by nobody's. */
    trace: (player) => tokens.forEach((token, i) => setShade(token, (result.token_values[i][player] ?? 0) / largest)),
  };
}

/** A token's white space does not count, as a double click may take the space after a word. */
function overlaps(range, text) {
  if (!text.length) return false;
  const letters = new Range();
  letters.setStart(text, Math.max(0, text.data.search(/\S/)));
  letters.setEnd(text, text.data.trimEnd().length || text.length);
  return (
    range.compareBoundaryPoints(Range.START_TO_END, letters) > 0 &&
    range.compareBoundaryPoints(Range.END_TO_START, letters) < 0
  );
}
