// The interactive view of a result: the same in the service's page, in a saved file and in a notebook.

import { createAnswerView } from "./answer.js";
import { AudioPlayer } from "./audio.js";
import { renderInteractions, createOverview, createRankingView } from "./bars.js";
import { createConversationView } from "./conversation.js";
import { renderCurves } from "./curves.js";
import { formatCount, createElement, setChildren } from "./dom.js";
import { ValueTable } from "./value_table.js";
import { createTooltip } from "./tooltip.js";

/** With more players than this, an overview stands above the text. */
const LONG_INPUT = 60;
/** With players of more characters than this, the bars take the whole width. */
const LONG_LABEL = 24;

/**
 * Draw a result into `root`. For a running job, `result` has only its `players`, `texts`, `roles` and any
 * estimate, and `show` takes each later estimate. `close` ends the view's sound and its listeners.
 */
export function mountView(root, result) {
  const { players } = result;
  const finished = "answer" in result;
  const closing = new AbortController();
  const audioPlayer = new AudioPlayer();
  const view = createElement("div.sayso");
  const conversation = createConversationView(result, audioPlayer);
  const overview = players.length > LONG_INPUT ? createOverview(players) : null;
  const ranking = createRankingView(players);
  const tooltip = createTooltip(view);
  const legend = createElement("div.legend");
  const interactions = result.interactions?.length ? [renderInteractions(result)] : [];
  const curves = result.curves ? renderCurves(result.curves) : [];
  const hasLongLabels = players.reduce((sum, player) => sum + player.text.length, 0) > LONG_LABEL * players.length;
  const answer = finished ? createAnswerView(result, chooseSpan, closing.signal) : null;
  let valueTable;
  let pointed = null;

  function show(next) {
    valueTable = next;
    view.classList.toggle("waiting", !finished && !valueTable.largest);
    conversation.marks.forEach((marks, i) => marks.forEach((mark) => valueTable.paint(mark, i)));
    overview?.show(valueTable);
    ranking.show(valueTable);
    setChildren(legend, renderLegend(valueTable));
    highlightPlayer(pointed?.isConnected ? pointed : null);
  }

  function chooseSpan(span) {
    show(span ? ValueTable.fromTokens(result, ...span) : new ValueTable(result));
    for (const each of [...interactions, ...curves]) each.classList.toggle("of-whole", span !== null);
  }

  /** Light up one player wherever it appears. `target` is its mark, its bar or its column. */
  function highlightPlayer(target) {
    pointed = target;
    const player = target && +(target.dataset.player ?? target.dataset.points);
    for (const each of view.querySelectorAll(".pointed")) each.classList.remove("pointed");
    answer?.trace(player);
    if (!target || view.matches(".waiting")) return tooltip.hide();
    for (const each of view.querySelectorAll(`[data-player="${player}"], [data-points="${player}"]`)) {
      each.classList.add("pointed");
    }
    tooltip.show(target, players[player], valueTable, player, isExact(result));
  }

  function scrollTo(player) {
    const { node, marks } = conversation;
    node.scrollTop +=
      marks[player][0].getBoundingClientRect().top - node.getBoundingClientRect().top - node.clientHeight / 3;
  }

  const follow = ({ target }) => highlightPlayer(target.closest("[data-player], [data-points]"));
  view.addEventListener("pointerover", follow);
  view.addEventListener("focusin", follow);
  view.addEventListener("pointerleave", () => highlightPlayer(null));
  view.addEventListener("focusout", () => highlightPlayer(null));
  view.addEventListener("keydown", ({ key }) => key === "Escape" && highlightPlayer(null));
  view.addEventListener("click", ({ target }) => {
    const player = target.closest("[data-points]")?.dataset.points;
    if (player === undefined) return;
    scrollTo(player);
    conversation.marks[player][0].focus();
  });
  conversation.node.addEventListener("scroll", () =>
    highlightPlayer(pointed?.matches(":focus-visible, :hover") ? pointed : null),
  );

  setChildren(
    view,
    (result.warnings ?? []).map((warning) => createElement("p.warning", { role: "note" }, warning)),
    createElement("section.card.exchange", {}, overview?.node, conversation.node, answer?.node, legend),
    createElement(hasLongLabels ? "div.panels.wordy" : "div.panels", {}, ranking.node, interactions),
    createElement("div.panels", {}, curves),
    finished && renderSummary(result),
    tooltip.node,
  );
  show(new ValueTable(result.values ? result : { values: players.map(() => 0), low: null, high: null }));
  setChildren(root, view);
  scrollTo(valueTable.ranking[0]);
  return {
    show: (estimate) => show(new ValueTable(estimate)),
    close() {
      closing.abort();
      audioPlayer.close();
      view.remove();
    },
  };
}

function renderLegend(valueTable) {
  const end = (sign) => createElement("span.number", {}, valueTable.format(sign * valueTable.largest));
  return [
    createElement("span.scale", {}, "against", end(-1), createElement("i.ramp"), end(1), "for the answer"),
    valueTable.values.some((_, i) => valueTable.isUncertain(i)) &&
      createElement("span.scale", {}, createElement("i.swatch.uncertain"), "uncertain: its interval spans zero"),
    valueTable.low === null && createElement("span", {}, "This result has no intervals for a part of the answer."),
  ];
}

/** Even with every coalition evaluated, the model's own noise can leave the values uncertain. */
function isExact({ exact, low, high }) {
  return Boolean(exact) && low.every((bound, i) => bound === high[i]);
}

function renderSummary(result) {
  const { estimand, value, base_value, grand_value, usage, model } = result;
  const { name, ...options } = value;
  const score = (number) => number.toFixed(3).replace("-", "−");
  const chosen = Object.entries(options).filter(([, option]) => option !== null);
  return createElement(
    "p.summary",
    {},
    `${isExact(result) ? "Exact" : "Estimated"} ${estimand === "shapley" ? "Shapley" : "Banzhaf"} values of `,
    createElement("code", {}, name),
    chosen.length > 0 && ` (${chosen.map(([key, option]) => `${key}: ${JSON.stringify(option)}`).join(", ")})`,
    `: ${score(base_value)} with no player, ${score(grand_value)} with all. `,
    `${formatCount(usage.coalitions, "coalition")} in ${usage.seconds.toFixed(1)} s on `,
    createElement("code", {}, model.id),
    ".",
  );
}
