// Requests to the server, which may be out of reach for a while, and the secret that some need.

import { field, h, pause } from "./dom.js";

const PROBE_SECONDS = 4; // of waiting for a reply, before asking whether the server is there at all
/** Plain words for what a server says to programs. A lobby adds its own. */
export const WORDS = new Map();

export const inWords = (said) => WORDS.get(said) ?? said;

class Unreachable extends Error {
  message = "The server does not answer, so that may not have been done. Try again.";
}

export function showReachable(reachable) {
  const words = reachable ? "" : "The server does not answer. This page carries on once it does.";
  const notice = document.getElementById("offline");
  if (notice.textContent !== words) notice.textContent = words;
}

/** One try. `token` is a player's. Unless it is `quiet`, one that needs the secret asks for it. */
export async function call(path, { query, body, token, quiet, ...options } = {}) {
  const address = query ? `${path}?${new URLSearchParams(query)}` : path;
  const request = { method: body ? "POST" : "GET", body: JSON.stringify(body), ...options };
  for (;;) {
    const secret = sessionStorage.getItem("secret");
    const headers = {
      ...(secret && { "X-Sparring-Secret": secret }),
      ...(token && { "X-Player-Token": token }),
    };
    const { status, reply } = await exchange(address, { ...request, headers });
    if (status === 200 && reply && reply.success !== false) return reply;
    if (status === 401 && !quiet && (await askSecret(secret))) continue;
    const unexplained =
      status < 500
        ? "The server does not know this request. Reload the page."
        : "The server failed at this. Its terminal says why.";
    const words = status === 401 ? "This needs the server's secret." : inWords(reply?.error);
    throw Object.assign(new Error(words ?? unexplained), { status });
  }
}

/** Tries `work` until the server answers it, or `signal` ends the wait. */
export async function persist(signal, work) {
  for (;;) {
    signal.throwIfAborted();
    try {
      return await work();
    } catch (error) {
      if (error instanceof Unreachable) showReachable(false);
      else if (error.status !== 429) throw error;
    }
    await pause(1);
  }
}

/** For a request that changes nothing, and so can be repeated. */
export const read = (path, options) => persist(options.signal, () => call(path, options));

/** Opens something under `path`, which the server holds until `signal` or the page ends. */
export async function lease(path, query, signal) {
  // Never cut short: one whose id is not heard cannot be closed.
  const opened = await persist(signal, () => call(path, { method: "POST", query }));
  const close = () =>
    call(`${path}/${opened.id}`, { method: "DELETE", keepalive: true, quiet: true }).catch(() => {});
  if (signal.aborted) close();
  signal.throwIfAborted();
  signal.addEventListener("abort", close);
  addEventListener("pagehide", close, { signal });
  return opened;
}

/** A reply may take minutes, while rules compile. So it is the server's silence that times out. */
async function exchange(address, request) {
  const cut = new AbortController();
  const signal = AbortSignal.any([cut.signal, request.signal].filter(Boolean));
  const probe = () =>
    fetch("/health", { cache: "no-store", signal: AbortSignal.timeout(1000 * PROBE_SECONDS) });
  const watch = setInterval(() => probe().catch(() => cut.abort()), 1000 * PROBE_SECONDS);
  try {
    const response = await fetch(address, { ...request, signal });
    const { status, headers } = response;
    const reply = headers.get("Content-Type")?.includes("json") ? await response.json() : null;
    if (!reply && status >= 502) throw new Unreachable(); // a proxy answered in its place
    showReachable(true);
    return { status, reply };
  } catch {
    request.signal?.throwIfAborted();
    throw new Unreachable();
  } finally {
    clearInterval(watch);
  }
}

let asking = null; // one dialog serves all who wait

function askSecret(refused) {
  asking ??= new Promise((resolve) => {
    const input = h("input", { type: "password", required: true, pattern: "[!-~]+" });
    const cancel = h("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
    const form = h(
      "form",
      { method: "dialog" },
      h("h2", {}, refused ? "That is not the secret" : "This server has a secret"),
      h("p.note", {}, "Bots, runs and replays need it. It is SPARRING_SECRET, or serve.secret."),
      field("Secret", input),
      h("div.row", {}, h("button.primary", { value: "given" }, "Unlock"), cancel),
    );
    const dialog = h("dialog.card", { "aria-label": "Secret" }, form);
    dialog.onclose = () => {
      if (dialog.returnValue) sessionStorage.setItem("secret", input.value);
      dialog.remove();
      asking = null;
      resolve(Boolean(dialog.returnValue));
    };
    document.body.append(dialog);
    dialog.showModal();
  });
  return asking;
}

/** A WebSocket of JSON messages, which `signal` closes. */
export function connect(path, signal, onMessage) {
  const socket = new WebSocket(location.origin.replace("http", "ws") + path);
  socket.addEventListener("message", ({ data }) => onMessage(JSON.parse(data)), { signal });
  signal.addEventListener("abort", () => socket.close());
  return socket;
}
