// The conversation that is being written: messages with their recordings, or one request pasted as JSON.

import { formatCount, createElement, setChildren } from "../view/dom.js";

const ROLES = ["system", "user", "assistant"];
const list = document.getElementById("messages");
const notifyChange = () => list.dispatchEvent(new Event("input", { bubbles: true }));
const recordings = new WeakMap();

export function addMessage({ role = "user", text = "", split = role === "user" } = {}) {
  const roles = createElement(
    "select",
    { "aria-label": "Role" },
    ROLES.map((each) => createElement("option", {}, each)),
  );
  const splits = createElement("input", { type: "checkbox" });
  const box = createElement("textarea", {
    dir: "auto",
    rows: 2,
    "aria-label": "Message",
    placeholder: "Which city is the capital of Australia?",
  });
  [roles.value, splits.checked, box.value] = [role, split, text];
  roles.addEventListener("input", () => (splits.checked = roles.value === "user"));
  const message = createElement("div.message");
  const remove = createRemoveButton("Remove this message", message);
  const note = createElement("span.note.pasted");
  setChildren(
    message,
    createElement("div.row", {}, roles, createElement("label.check", {}, splits, "Split into players"), note, remove),
    createElement("div.clips"),
    box,
  );
  list.append(message);
  return box;
}

export function setMessages(messages) {
  setChildren(list);
  messages.forEach(addMessage);
  notifyChange();
}

/** Put a recording before the text of the last user message. */
export async function addRecording(file) {
  const address = await new Promise((resolve, reject) => {
    const reader = Object.assign(new FileReader(), {
      onload: () => resolve(reader.result),
      onerror: () => reject(reader.error),
    });
    reader.readAsDataURL(file);
  });
  const transcript = createElement("input", {
    dir: "auto",
    "aria-label": "Transcript",
    placeholder: "What is said (optional)",
  });
  const clip = createElement("div.row.clip");
  setChildren(
    clip,
    createElement("span.name", {}, `♪ ${file.name}`),
    transcript,
    createRemoveButton("Remove this recording", clip),
  );
  recordings.set(clip, { data: address.slice(address.lastIndexOf(",") + 1), format: file.name.split(".").pop() });
  const message = [...list.children].findLast((each) => each.querySelector("select").value === "user");
  (message ?? addMessage().parentNode).querySelector(".clips").append(clip);
  notifyChange();
}

/** The request that the only message holds as JSON, if it does. A note beside the message says so. */
export function parsePastedRequest() {
  const text = list.querySelector("textarea").value.trim();
  let [request, note] = [null, ""];
  if (list.children.length === 1 && !list.querySelector(".clip") && /^[[{][\s\S]*"(role|messages)"/.test(text)) {
    try {
      const found = JSON.parse(text);
      request = Array.isArray(found) ? { messages: found } : found.messages ? found : { messages: [found] };
      note = `Read as a conversation of ${formatCount(Array.isArray(request.messages) ? request.messages.length : 1, "message")}`;
    } catch {
      note = "This is not valid JSON, so it is read as plain text";
    }
  }
  setChildren(list.querySelector(".pasted"), note);
  list.classList.toggle("json", request !== null);
  return request;
}

/** The `messages` and `roles` of a request, or null while nothing is written. */
export function readWrittenRequest() {
  const roles = new Set();
  const messages = [...list.children].map((message) => {
    const role = message.querySelector("select").value;
    const explain = message.querySelector("[type=checkbox]").checked;
    const text = message.querySelector("textarea").value;
    const content = [...message.querySelectorAll(".clip")].map((clip) => {
      const transcript = clip.querySelector("input").value.trim() || null;
      return { type: "input_audio", input_audio: recordings.get(clip), transcript, explain };
    });
    if (text) content.push({ type: "text", text, explain });
    if (explain) roles.add(role);
    return { role, content };
  });
  const messagesWithContent = messages.filter((message) => message.content.length);
  return messagesWithContent.length
    ? { messages: messagesWithContent, ...(roles.size && { roles: [...roles] }) }
    : null;
}

function createRemoveButton(label, node) {
  const onclick = () => {
    node.remove();
    list.lastChild.querySelector("textarea").focus();
    notifyChange();
  };
  return createElement("button.remove", { type: "button", "aria-label": label, title: label, onclick }, "×");
}
