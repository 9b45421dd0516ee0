// Writing a request, seeing its cost, and submitting it.

import { formatCount, createElement, setChildren } from "../view/dom.js";
import { fetchJson } from "./api.js";
import { addMessage, addRecording, parsePastedRequest, setMessages, readWrittenRequest } from "./editor.js";
import { adoptOptions, setModels, preferAudio, applySettings } from "./settings.js";

const DEBOUNCE_MILLISECONDS = 400;
const EXAMPLES = {
  "a question": { players: "words", messages: [{ text: "Which city is the capital of Australia?" }] },
  "a document": {
    players: "sentences",
    messages: [
      {
        role: "system",
        split: true,
        text:
          "The Harbour Bridge carries trains, cars and bicycles. It opened to traffic in 1932. " +
          "Its arch is painted grey. A tunnel under the harbour followed in 1992.",
      },
      { split: false, text: "When did the bridge open?" },
    ],
  },
};
const form = document.getElementById("composer");
const cost = document.getElementById("cost");
const button = document.getElementById("explain");
const files = document.getElementById("audio-file");
let planning = new AbortController();
let planned = null;

/** `onSubmit` gets the new job and, if its plan came in time, what a view needs to draw its estimates. */
export function startComposer(models, onSubmit) {
  setModels(models);
  addMessage();
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const request = buildRequest();
    if (button.ariaDisabled) return;
    if (!request) return form.querySelector("textarea").focus();
    button.ariaDisabled = true; // `disabled` would take the focus away
    try {
      const plan = planned ?? fetchJson("/plan", { method: "POST", body: request }).catch(() => null);
      const job = await fetchJson("/jobs", { method: "POST", body: request });
      onSubmit(
        job,
        Promise.resolve(plan).then((found) => found && extractTranscript(found)),
      );
    } catch (error) {
      setChildren(cost, createElement("span.error", {}, error.message));
    }
    button.ariaDisabled = null;
  });
}

function buildRequest() {
  const request = parsePastedRequest() ?? readWrittenRequest();
  return request && applySettings(request);
}

function extractTranscript({ players, texts, roles, tool_calls }) {
  return { players, texts, roles, tool_calls };
}

async function showCost() {
  planning.abort();
  const { signal } = (planning = new AbortController());
  planned = null;
  cost.classList.add("stale");
  await new Promise((resume) => setTimeout(resume, DEBOUNCE_MILLISECONDS));
  if (signal.aborted) return;
  const request = buildRequest();
  try {
    planned = request && (await fetchJson("/plan", { method: "POST", body: request, signal }));
    setChildren(cost, planned && renderCost(planned));
  } catch (error) {
    if (signal.aborted) return;
    setChildren(cost, createElement("span.error", {}, error.message));
  }
  cost.classList.remove("stale");
}

function renderCost({ players, coalitions, exact, tokens }) {
  const parts = [
    formatCount(players.length, "player"),
    exact ? "exact" : "estimated",
    tokens && `about ${formatCount(tokens, "token")}`,
  ];
  return [createElement("strong", {}, formatCount(coalitions, "coalition")), ` · ${parts.filter(Boolean).join(" · ")}`];
}

async function addRecordings(chosen) {
  preferAudio();
  for (const file of chosen)
    await addRecording(file).catch((error) => setChildren(cost, createElement("span.error", {}, error.message)));
}

form.addEventListener("input", ({ target }) => {
  if (target.closest("#messages")) adoptOptions(parsePastedRequest() ?? {});
  showCost();
});
form.addEventListener(
  "keydown",
  (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && form.requestSubmit(),
);
form.addEventListener("invalid", () => (form.querySelector("details").open = true), true);
form.addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
form.addEventListener("drop", (event) => {
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  addRecordings([...event.dataTransfer.files]);
});
files.addEventListener("change", () => {
  addRecordings([...files.files]);
  files.value = "";
});
document.getElementById("add-audio").addEventListener("click", () => files.click());
document.getElementById("add-message").addEventListener("click", () => {
  const last = [...form.querySelectorAll(".message select")].at(-1).value;
  addMessage({ role: last === "user" ? "assistant" : "user" }).focus();
  showCost();
});
for (const [name, { players, messages }] of Object.entries(EXAMPLES)) {
  const onclick = () => {
    adoptOptions({ players });
    setMessages(messages);
    button.focus();
  };
  document.getElementById("examples").append(createElement("button.link", { type: "button", onclick }, name));
}
// An example would replace what is written.
form.addEventListener("input", () => (document.getElementById("examples").hidden = readWrittenRequest() !== null));
