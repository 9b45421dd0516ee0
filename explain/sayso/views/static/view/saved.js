// The start of a page that holds its own result: a saved file, or a frame in a notebook.

import { createElement } from "./dom.js";
import { mountView } from "./view.js";

const saved = JSON.parse(document.getElementById("result").textContent);
mountView(document.body.appendChild(createElement("main")), saved);
document.title = `sayso: ${saved.players
  .slice(0, 12)
  .map((player) => player.text)
  .join(" ")
  .slice(0, 60)}`;

if (window.frameElement) {
  document.body.classList.add("framed");
  new ResizeObserver(() => (frameElement.style.height = `${document.body.offsetHeight + 1}px`)).observe(document.body);
}
