// Ranked bars with their intervals: of the players, of pairs, and of every player along a long input.

import { createElement, setChildren } from "./dom.js";
import { ValueTable, formatPlayerLabel } from "./value_table.js";

const DEFAULT_BAR_COUNT = 10;
const MAX_PAIR_COUNT = 5;

export function createRankingView(players) {
  const table = createElement("table.bars");
  const more = createElement("button.link", { hidden: players.length <= DEFAULT_BAR_COUNT + 2 && "" });
  const key = createElement("small", {}, "with 95% intervals");
  let all = more.hidden;
  let valueTable;

  function show(next) {
    valueTable = next;
    const shown = all ? valueTable.ranking : valueTable.ranking.slice(0, DEFAULT_BAR_COUNT);
    const rows = renderBarRows(valueTable, shown, (i) => createElement("bdi", {}, formatPlayerLabel(players[i])));
    rows.forEach((row, rank) => (row.dataset.points = shown[rank]));
    setChildren(table, createElement("tbody", {}, rows));
    key.hidden = !shown.some((i) => valueTable.hasInterval(i));
    setChildren(more, all ? `Show the top ${DEFAULT_BAR_COUNT}` : `Show all ${players.length.toLocaleString("en")}`);
  }

  more.addEventListener("click", () => {
    all = !all;
    show(valueTable);
  });
  return { node: renderPanel(["Strongest players ", key], null, table, more), show };
}

export function renderInteractions({ interactions, players }) {
  const pairs = interactions.slice(0, MAX_PAIR_COUNT);
  const column = (key) => pairs.map((pair) => pair[key]);
  const valueTable = new ValueTable({ values: column("value"), low: column("low"), high: column("high") });
  const name = (i) =>
    createElement(
      "span.pair",
      {},
      pairs[i].players.map((each) => createElement("bdi", {}, formatPlayerLabel(players[each]))),
    );
  const rows = renderBarRows(valueTable, [...pairs.keys()], name);
  const note = "Above zero two players work together. Below zero, either makes the other redundant.";
  return renderPanel("Strongest interactions", note, createElement("table.bars", {}, createElement("tbody", {}, rows)));
}

/** Every player in reading order, so that the strong ones can be found where the text scrolls. */
export function createOverview(players) {
  const columns = players.map((_, i) => createElement("i", { "data-points": i }));
  const show = (valueTable) =>
    columns.forEach((column, i) => {
      column.className = valueTable.values[i] < 0 ? "against" : "";
      column.classList.toggle("uncertain", valueTable.isUncertain(i));
      column.style.setProperty("--size", Math.abs(valueTable.values[i]) / (valueTable.largest || 1));
    });
  return { node: createElement("div.overview", { "aria-hidden": "true" }, columns), show };
}

export function renderPanel(title, note, ...body) {
  return createElement(
    "section.card.panel",
    {},
    createElement("h2", {}, title),
    note && createElement("p.note", {}, note),
    ...body,
  );
}

function renderBarRows(valueTable, shown, name) {
  const ends = (side) => shown.map((i) => (valueTable.hasInterval(i) ? side[i] : valueTable.values[i]));
  const least = Math.min(0, ...ends(valueTable.low));
  const range = Math.max(0, ...ends(valueTable.high)) - least || 1;
  const between = (a, b) => ({
    style: { left: `${(100 * (Math.min(a, b) - least)) / range}%`, width: `${(100 * Math.abs(a - b)) / range}%` },
  });
  return shown.map((i) => {
    const value = valueTable.values[i];
    const known = valueTable.hasInterval(i);
    const interval = known && `95% interval: ${valueTable.interval(i)}`;
    const whisker = known && createElement("i.whisker", between(valueTable.low[i], valueTable.high[i]));
    const plot = createElement("div.plot", { role: "img", "aria-label": interval || "No interval", title: interval });
    setChildren(plot, createElement("i.zero", between(0, 0)), createElement("i.bar", between(0, value)), whisker);
    const row = createElement(
      "tr",
      {},
      createElement("th", { scope: "row" }, name(i)),
      createElement("td", {}, plot),
      createElement("td.number", {}, valueTable.format(value)),
    );
    valueTable.paint(row, i);
    return row;
  });
}
