// One job: its progress and its running estimates, and then its result.

import { formatCount, createElement, setChildren } from "../view/dom.js";
import { mountView } from "../view/view.js";
import { callApi, watchJob, hasEnded, fetchJson } from "./api.js";
import { removeJob, upsertJob, formatCreated } from "./history.js";

const [title, state, actions, progress, problem, area] = ["title", "state", "actions", "progress", "error", "view"].map(
  (name) => document.getElementById(`job-${name}`),
);

/** Show a job until `signal` aborts. `outline` promises its players and texts, where this page submitted it. */
export async function showJob(id, outline, navigate, signal) {
  const path = `/jobs/${id}`;
  let view = null;
  let shown = null;
  signal.addEventListener("abort", () => view?.close());
  const report = (error) => signal.aborted || setChildren(problem, error.message);
  const action = (label, work) => createElement("button.button", { onclick: () => work().catch(report) }, label);
  const remove = action("Delete", async () => {
    if (!confirm("Delete this job, with its audio and answers?")) return;
    await callApi(path, { method: "DELETE" });
    removeJob(id);
    navigate("/");
  });
  const cancel = action("Cancel", () => callApi(`${path}/cancel`, { method: "POST" }));
  const resume = action("Resume", async () => {
    navigate(`/jobs/${(await fetchJson(`${path}/reanalyze`, { method: "POST", body: {} })).id}`, outline);
  });

  for (const each of [title, state, actions, problem, area]) setChildren(each);
  progress.hidden = true;
  title.focus();
  try {
    for await (const job of watchJob(path, signal)) {
      if (!job) {
        setChildren(state, "Waiting for the service…");
        continue;
      }
      renderJobState(job);
      if (shown !== hasEnded(job)) setActions(!hasEnded(job) ? [cancel] : job.state === "done" ? [] : [resume, remove]);
      shown = hasEnded(job);
      if (job.state === "done") {
        const text = await (await callApi(`${path}/result`, { signal })).text();
        view?.close();
        view = mountView(area, JSON.parse(text));
        const saveHtml = action("Save as HTML", async () => download(`sayso-${id}.html`, await buildSavedPage(text)));
        setActions([saveHtml, action("JSON", async () => download(`sayso-${id}.json`, text)), remove]);
      } else if (view) {
        if (job.estimate) view.show(job.estimate);
      } else {
        const known = (await outline) ?? (job.estimate && createPlaceholderPlayers(job.estimate.values.length));
        signal.throwIfAborted();
        if (known) view = mountView(area, { ...known, ...job.estimate });
      }
    }
  } catch (error) {
    report(error);
  }
}

function setActions(buttons) {
  if (actions.contains(document.activeElement)) title.focus();
  setChildren(actions, buttons);
}

function renderJobState(job) {
  const evaluated = `${job.done.toLocaleString("en")} of ${formatCount(job.total, "coalition")}`;
  const words = {
    queued: "Queued",
    running: `Running: ${evaluated}`,
    done: "Done",
    failed: `Failed after ${evaluated}`,
    cancelled: `Cancelled after ${evaluated}`,
  };
  setChildren(title, createElement("bdi", {}, job.preview || "Job"));
  setChildren(state, `${words[job.state]} · ${job.model} · ${formatCreated(job)}`);
  setChildren(problem, job.state === "failed" && job.error);
  document.title = `sayso: ${title.textContent}`;
  Object.assign(progress, { hidden: hasEnded(job), max: job.total || 1, value: job.done });
  upsertJob(job);
}

/** A job's events have its numbers only. Until the result comes, another client's players are shown by index. */
function createPlaceholderPlayers(length) {
  let at = 0;
  const players = Array.from({ length }, (_, i) => {
    const text = `#${i + 1}`;
    return { kind: "text", message: 0, part: 0, text, start: at, end: (at += text.length + 1) - 1 };
  });
  return { players, texts: [players.map((player) => player.text).join(" ")], roles: ["players"] };
}

async function buildSavedPage(result) {
  const response = await fetch("/static/saved.txt");
  if (!response.ok) throw new Error(`The service answered ${response.status}.`);
  return (await response.text()).replace('"the result"', () => result.replaceAll("<", "\\u003c"));
}

function download(name, text) {
  const href = URL.createObjectURL(new Blob([text]));
  createElement("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
