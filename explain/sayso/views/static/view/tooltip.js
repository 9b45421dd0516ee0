// A player's value and interval, beside the player.

import { createElement, setChildren } from "./dom.js";
import { formatPlayerLabel } from "./value_table.js";

export function createTooltip(root) {
  const node = createElement("div.tooltip", { id: "sayso-tooltip", role: "tooltip", hidden: "" });
  let owner = null;

  function hide() {
    node.hidden = true;
    owner?.removeAttribute("aria-describedby");
  }

  function show(mark, player, valueTable, i, exact) {
    hide();
    (owner = mark).setAttribute("aria-describedby", node.id);
    const certainty = valueTable.hasInterval(i) ? `95% interval ${valueTable.interval(i)}` : exact && "Exact";
    setChildren(
      node,
      createElement("div.who", {}, createElement("bdi", {}, formatPlayerLabel(player))),
      createElement(
        "div",
        {},
        createElement("strong", {}, valueTable.format(valueTable.values[i])),
        ` rank ${valueTable.ranking.indexOf(i) + 1}`,
      ),
      certainty && createElement("div", {}, certainty),
      valueTable.isUncertain(i) && createElement("div", {}, "Uncertain: the interval spans zero"),
      player.kind === "audio" && createElement("div", {}, `${player.start.toFixed(2)} to ${player.end.toFixed(2)} s`),
    );
    node.hidden = false;
    const frame = root.getBoundingClientRect();
    const box = mark.getBoundingClientRect();
    const left = box.left + box.width / 2 - node.offsetWidth / 2 - frame.left;
    const above = box.top - node.offsetHeight - 8;
    node.style.left = `${Math.max(0, Math.min(frame.width - node.offsetWidth, left))}px`;
    node.style.top = `${(above < 0 ? box.bottom + 8 : above) - frame.top}px`;
  }

  return { node, show, hide };
}
