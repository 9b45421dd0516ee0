// Calls to the service.

import { getApiKey, askForKey } from "./key.js";

export class Refusal extends Error {}

/** Gives the response. It asks for a key when the service wants one, and throws a `Refusal` for a 4xx. */
export async function callApi(path, { method = "GET", body, signal } = {}) {
  for (;;) {
    const key = getApiKey();
    const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
    const response = await fetch(`/v1${path}`, { method, headers, signal, body: body && JSON.stringify(body) }).catch(
      (error) => Promise.reject(signal?.aborted ? error : new Error("The service cannot be reached.")),
    );
    if (response.ok) return response;
    if (response.status === 401) {
      if (key === getApiKey()) await askForKey();
      continue;
    }
    const { detail } = await response.json().catch(() => ({}));
    const Kind = detail && response.status < 500 ? Refusal : Error;
    throw new Kind(detail ?? `The service answered ${response.status}.`);
  }
}

export const fetchJson = async (path, options) => (await callApi(path, options)).json();

export const hasEnded = (job) => job.state !== "queued" && job.state !== "running";

/** A job at each change until it ends, and null while the service is away. An `EventSource` cannot send a key. */
export async function* watchJob(path, signal) {
  for (;;) {
    try {
      const reader = (await callApi(`${path}/events`, { signal })).body
        .pipeThrough(new TextDecoderStream())
        .getReader();
      for (let rest = "", chunk; !(chunk = await reader.read()).done;) {
        const lines = (rest + chunk.value).split("\n");
        rest = lines.pop();
        for (const line of lines.filter((each) => each.startsWith("data:"))) {
          const job = JSON.parse(line.slice(5));
          yield job;
          if (hasEnded(job)) return;
        }
      }
    } catch (error) {
      if (signal.aborted || error instanceof Refusal) throw error;
      yield null;
    }
    await new Promise((resume) => setTimeout(resume, 1000));
  }
}
