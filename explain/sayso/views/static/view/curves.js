// The deletion and insertion curves, each against players taken in random order.

import { renderPanel } from "./bars.js";
import { createElement, createSvgElement } from "./dom.js";

const FRAME = { left: 46, right: 392, top: 8, bottom: 132 };

export function renderCurves(curves) {
  return [
    renderPanel(
      "Deletion curve",
      "The score should fall faster when the highest values go first.",
      renderLineChart(curves.counts, curves.deletion, curves.random_deletion, "players removed"),
    ),
    renderPanel(
      "Insertion curve",
      "The score should rise faster when the highest values come first.",
      renderLineChart(curves.counts, curves.insertion, curves.random_insertion, "players added"),
    ),
  ];
}

function renderLineChart(counts, ranked, random, axis) {
  const { left, right, top, bottom } = FRAME;
  const least = Math.min(...ranked, ...random);
  const most = Math.max(...ranked, ...random);
  const x = (players) => left + ((right - left) * players) / counts.at(-1);
  const y = (score) => bottom - ((bottom - top) * (score - least)) / (most - least || 1);
  const points = (scores) => scores.map((score, i) => `${x(counts[i])},${y(score)}`);
  const short = (score) => String(Number(score.toPrecision(3))).replace("-", "−");
  const level = (score) => [
    createSvgElement("line.grid", { x1: left, x2: right, y1: y(score), y2: y(score) }),
    createSvgElement("text", { x: left - 6, y: y(score) + 4, "text-anchor": "end" }, short(score)),
  ];
  const below = (at, anchor, text) => createSvgElement("text", { x: at, y: bottom + 18, "text-anchor": anchor }, text);
  const summary = `The score goes from ${short(ranked[0])} to ${short(ranked.at(-1))} with the ${axis}`;
  return [
    createSvgElement(
      "svg.curve",
      { viewBox: "0 0 400 156", role: "img", "aria-label": summary },
      [least, (least + most) / 2, most].map(level),
      createSvgElement("polygon", { points: [...points(ranked), ...points(random).reverse()].join(" ") }),
      createSvgElement("polyline.random", { points: points(random).join(" ") }),
      createSvgElement("polyline.ranked", { points: points(ranked).join(" ") }),
      below(left, "start", "0"),
      below((left + right) / 2, "middle", axis),
      below(right, "end", String(counts.at(-1))),
    ),
    createElement(
      "div.key",
      {},
      createElement("span.ranked", {}, "highest first"),
      createElement("span.random", {}, "random order"),
    ),
  ];
}
