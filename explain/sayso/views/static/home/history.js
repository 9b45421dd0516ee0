// The list of jobs, newest first.

import { createElement, setChildren } from "../view/dom.js";
import { hasEnded, fetchJson } from "./api.js";

const PAGE = 50;
const REFRESH_MILLISECONDS = 5000;
const list = document.getElementById("jobs");
const filter = document.getElementById("job-filter");
const older = document.getElementById("older-jobs");
const jobs = new Map();
let next = null;
let drawn = "";

export async function startHistory() {
  await loadJobs(null);
  older.addEventListener("click", () => loadJobs(next));
  filter.addEventListener("input", async () => {
    drawHistory();
    // A search covers every job, and not only those at hand.
    while (filter.value && next) await loadJobs(next, 1000);
  });
  setInterval(async () => {
    if (document.hidden || [...jobs.values()].every(hasEnded)) return;
    const page = await fetchJson(`/jobs?limit=${PAGE}`).catch(() => null);
    page?.jobs.forEach(upsertJob);
  }, REFRESH_MILLISECONDS);
}

export function upsertJob(job) {
  jobs.set(job.id, job);
  drawHistory();
}

export function removeJob(id) {
  jobs.delete(id);
  drawHistory();
}

export function formatCreated({ created }) {
  const date = new Date(created);
  const today = date.toDateString() === new Date().toDateString();
  return date.toLocaleString([], { timeStyle: "short", ...(!today && { dateStyle: "medium" }) });
}

export function drawHistory() {
  const query = filter.value.trim().toLowerCase();
  const found = [...jobs.values()]
    .filter((job) => `${job.preview} ${job.model} ${job.state} ${job.id}`.toLowerCase().includes(query))
    .sort((a, b) => new Date(b.created) - new Date(a.created));
  older.hidden = !next;
  const signature = JSON.stringify([location.pathname, query, found.map((job) => [job.id, job.state])]);
  if (signature === drawn) return;
  drawn = signature;
  const focused = list.contains(document.activeElement) && document.activeElement.href;
  setChildren(
    list,
    found.length
      ? found.map(renderJobItem)
      : createElement("li.note", {}, query ? "No job matches." : "Your jobs will be listed here."),
  );
  [...list.querySelectorAll("a")].find((link) => link.href === focused)?.focus();
}

async function loadJobs(after, limit = PAGE) {
  next = null;
  const page = await fetchJson(`/jobs?limit=${limit}${after ? `&after=${encodeURIComponent(after)}` : ""}`);
  for (const job of page.jobs) jobs.set(job.id, job);
  next = page.next;
  drawHistory();
}

function renderJobItem(job) {
  const href = `/jobs/${job.id}`;
  const state = job.state !== "done" && [createElement(`span.${job.state}`, {}, job.state), " · "];
  const link = createElement(
    "a",
    { href, "aria-current": href === location.pathname && "page" },
    createElement("bdi", {}, job.preview || job.id),
    createElement("small", {}, state, `${job.model} · ${formatCreated(job)}`),
  );
  return createElement("li", {}, link);
}
