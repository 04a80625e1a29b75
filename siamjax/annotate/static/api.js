// Requests. Addresses are relative, so each carries the token in the page's own.

import { state, update } from "./state.js";

export async function request(path, options) {
  const response = await fetch(`api/${path}`, options).catch(() => null);
  const offline = !response || response.status === 403; // A new launch has another token.
  if (offline !== state.offline) update({ offline });
  if (offline) throw new Error("That was not done, as the server does not answer.");
  if (response.ok) return response;
  const refusal = await response.json().catch(() => ({}));
  throw new Error(refusal.error ?? "The server failed. See its terminal.");
}

export const get = async (path) => (await request(path)).json();

export async function post(action, fields) {
  const headers = { "Content-Type": "application/json" };
  return (await request(action, { method: "POST", headers, body: JSON.stringify(fields) })).json();
}
