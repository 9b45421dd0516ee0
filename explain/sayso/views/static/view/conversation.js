// The messages, with a mark for each location of each player.

import { renderRecording } from "./audio.js";
import { createElement, getStepIndex } from "./dom.js";

/** Gives the `node`, and for each player its `marks`. They are one stop for Tab, and arrows move among them. */
export function createConversationView(result, audioPlayer) {
  const marks = result.players.map(() => []);
  const locations = result.texts.map(() => []);
  result.players.forEach((player, index) => {
    for (const location of [player, ...(player.also ?? [])]) locations[location.message].push({ ...location, index });
  });

  function registerMark(node, index) {
    node.classList.add("player");
    node.dataset.player = index;
    node.tabIndex = index || marks[0].length ? -1 : 0;
    marks[index].push(node);
    return node;
  }

  const turns = result.texts.map((text, message) => {
    const clips = listClips(result, message, locations[message]).map((clip) => {
      const words = locations[message].filter((location) => location.kind === "audio" && location.part === clip.part);
      return {
        start: clip.offset,
        end: clip.offset,
        node: renderRecording(clip, words, result, registerMark, audioPlayer),
      };
    });
    const written = locations[message].filter((location) => location.kind === "text");
    const body = renderMessageBody(
      text,
      [...clips, ...written].sort((a, b) => a.start - b.start),
      registerMark,
    );
    const calls = (result.tool_calls ?? []).filter((call) => call.message === message);
    const source = result.tool_calls?.find((call) => call.result_message === message);
    const content = [
      source && createElement("div.call-source", {}, "Result of ", createElement("code", {}, source.name)),
      body.length > 0 && createElement("div.said", { dir: "auto" }, body),
      ...calls.map(renderCall),
    ].filter(Boolean);
    return content.length ? renderTurn(result.roles?.[message] ?? "message", createElement("div", {}, content)) : null;
  });
  const toolsIndex = result.roles?.indexOf("tools") ?? -1;
  if (toolsIndex >= 0) turns.unshift(...turns.splice(toolsIndex, 1)); // the model reads them first

  const node = createElement(
    "div.turns",
    { role: "group", "aria-label": "The conversation. Arrow keys move among its players" },
    turns,
  );
  let current = marks[0][0];
  node.addEventListener("focusin", ({ target }) => {
    if (!target.dataset.player) return;
    current.tabIndex = -1;
    (current = target).tabIndex = 0;
  });
  node.addEventListener("keydown", (event) => {
    if (event.target.dataset.player)
      marks[getStepIndex(event, +event.target.dataset.player, marks.length)]?.[0].focus();
  });
  return { node, marks };
}

function renderCall(call) {
  return createElement("div.call", {}, "Calls ", createElement("code", {}, `${call.name}(${call.arguments})`));
}

export function renderTurn(role, ...body) {
  return createElement("div.turn", {}, createElement("div.role", {}, role), ...body);
}

/** A message's recordings. Where the result lacks their sound, its players still tell their length and position. */
function listClips(result, message, locations) {
  const clips = new Map((result.recordings ?? []).filter((c) => c.message === message).map((c) => [c.part, c]));
  for (const { kind, part, end } of locations) {
    if (kind !== "audio" || clips.get(part)?.wav) continue;
    const before = locations.filter((location) => location.kind === "text" && location.part < part);
    clips.set(part, { part, seconds: end, offset: Math.max(0, ...before.map((location) => location.end)) });
  }
  return [...clips.values()].sort((a, b) => a.part - b.part);
}

function renderMessageBody(text, pieces, registerMark) {
  const characters = Array.from(text); // offsets count code points
  const body = [];
  let at = 0;
  const plainUntil = (end) =>
    end > at && body.push(createElement("span.fixed", {}, characters.slice(at, end).join("")));
  pieces.forEach(({ start, end, node, index }, i) => {
    plainUntil(start);
    // Padding would pull apart a word, or the joined letters of Arabic.
    const [before, after] = [pieces[i - 1], pieces[i + 1]];
    const touches = (before?.end === start && !before.node) || (after?.start === end && !after.node);
    body.push(
      node ??
        registerMark(
          createElement(touches ? "mark.touching" : "mark", {}, characters.slice(start, end).join("")),
          index,
        ),
    );
    at = end;
  });
  plainUntil(characters.length);
  return body;
}
