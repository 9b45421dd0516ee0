// The page's two addresses: the composer at /, and a job at /jobs/{id}.

import { setChildren } from "../view/dom.js";
import { fetchJson } from "./api.js";
import { startComposer } from "./composer.js";
import { drawHistory, startHistory } from "./history.js";
import { showJob } from "./job.js";

const composer = document.getElementById("composer");
const outlines = new Map();
let navigation = new AbortController();

function navigate(path, outline) {
  if (outline) outlines.set(path, outline);
  if (path !== location.pathname) history.pushState(null, "", path);
  route();
}

function route() {
  navigation.abort();
  navigation = new AbortController();
  const id = location.pathname.match(/^\/jobs\/([^/]+)/)?.[1];
  composer.hidden = !!id;
  document.getElementById("job").hidden = !id;
  document.title = "sayso";
  drawHistory();
  if (id) showJob(id, outlines.get(location.pathname), navigate, navigation.signal);
  else composer.querySelector("textarea").focus();
}

async function start() {
  const connectionError = document.getElementById("trouble");
  let found;
  try {
    found = await fetchJson("/models");
    await startHistory();
  } catch (error) {
    setChildren(connectionError, `${error.message} Trying again…`);
    return setTimeout(start, 2000);
  }
  setChildren(connectionError);
  startComposer(found.models, (job, outline) => navigate(`/jobs/${job.id}`, outline));
  document.querySelector("nav").hidden = false;
  window.addEventListener("popstate", route);
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[href^='/']");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    navigate(link.pathname);
  });
  route();
}

start();
