// Requests to the server, and the secret that some of them need.

import { field, h } from "./dom.js";

export const UNREACHABLE = "The server does not answer. Is mode=serve still running?";

/** `token` is a player's. Unless it is `quiet`, a request that needs the secret asks for it. */
export async function call(path, { query, body, token, quiet, ...options } = {}) {
  const address = query ? `${path}?${new URLSearchParams(query)}` : path;
  const request = { method: body ? "POST" : "GET", body: JSON.stringify(body), ...options };
  for (;;) {
    const secret = sessionStorage.getItem("secret");
    const headers = {
      ...(secret && { "X-Sparring-Secret": secret }),
      ...(token && { "X-Player-Token": token }),
    };
    const response = await fetch(address, { ...request, headers }).catch((error) => {
      throw error.name === "AbortError" ? error : new Error(UNREACHABLE);
    });
    const { status } = response;
    if (response.ok) return succeeded(await response.json());
    const reply = await response.json().catch(() => ({}));
    if (status === 401 && !quiet && (await askSecret(secret))) continue;
    const words = status === 401 ? "This needs the server's secret." : reply.error;
    throw Object.assign(new Error(words ?? `The server refused, with status ${status}.`), {
      status,
    });
  }
}

function succeeded(reply) {
  if (reply.success === false) throw new Error(reply.error ?? "The server refused.");
  return reply;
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
