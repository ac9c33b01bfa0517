// Requests to the daemon, and who they are made as.

/** @import { Identity, User } from "./types.js" */

const PATIENCE_MS = 30_000;

/** Fires `change` when someone logs in or out, or their login ends. */
export const login = Object.assign(new EventTarget(), { user: /** @type {User | null} */ (null) });

export const isOperator = () => login.user?.role === "operator";

/** The daemon answered, and said no. */
export class Refusal extends Error {}

/** The request was given up for an e-stop. */
export class Displaced extends Error {}

let underWay = new AbortController();

/** A browser opens only a few connections to one host, so an e-stop first takes back those in use. */
export function makeWay() {
  underWay.abort();
  underWay = new AbortController();
}

/**
 * @param {string} path
 * @param {RequestInit} init
 * @param {number} patienceMs
 * @returns {Promise<any>}
 */
async function request(path, init, patienceMs) {
  const [displaced, own, user] = [underWay.signal, new AbortController(), login.user];
  const giveUp = () => own.abort();
  const timer = setTimeout(giveUp, patienceMs);
  displaced.addEventListener("abort", giveUp);
  let response, body;
  try {
    response = await fetch(`api/${path}`, { ...init, signal: own.signal });
    body = await response.json();
  } catch (cause) {
    const doubt = init.method ? ", so this may or may not have been done" : "";
    if (displaced.aborted) throw new Displaced(`the emergency stop came first${doubt}`, { cause });
    throw new Error(`the box didn't answer${doubt}; check the connection`, { cause });
  } finally {
    clearTimeout(timer);
    displaced.removeEventListener("abort", giveUp);
  }
  if (response.ok) return body;
  if (response.status === 401 && user && user === login.user) become(null, true);
  throw new Refusal(body.error);
}

/** @param {string} path */
export function get(path, patienceMs = PATIENCE_MS) {
  return request(path, {}, patienceMs);
}

/**
 * @param {string} path
 * @param {object} body
 */
export function post(path, body, patienceMs = PATIENCE_MS) {
  const headers = { "Content-Type": "application/json", "X-CSRF-Token": login.user?.csrf ?? "" };
  return request(path, { method: "POST", headers, body: JSON.stringify(body) }, patienceMs);
}

/**
 * @param {Identity["user"]} user
 * @param {boolean} wasCutOff
 */
export function become(user, wasCutOff = false) {
  login.user = user;
  login.dispatchEvent(new CustomEvent("change", { detail: wasCutOff }));
}
