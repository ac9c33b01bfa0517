// Keeps the latest status and the recent readings, and knows when they can no longer be believed.

import { Displaced, get, login } from "./api.js";

/** @import { Plot, Seen } from "./types.js" */

const EVERY_MS = 1000;
const PATIENCE_MS = 3000;
/** A daemon whose store is stuck still reports every 3 s. */
const STALE_AFTER_MS = 5000;
const GAP_S = 8;
const KEPT_S = 1800;

/** Fires `news` with each status, and `tick` several times a second whatever happens. */
export const feed = Object.assign(new EventTarget(), {
  seen: /** @type {Seen | null} */ (null),
  trend: /** @type {Plot} */ ({ time: [], channels: {}, trips: [] }),
  /** By this device's clock, which needn't agree with the box's. */
  seenAtMs: 0,
  hasFailed: false,
});

export const isStale = () => feed.hasFailed || Math.abs(Date.now() - feed.seenAtMs) > STALE_AFTER_MS;

let hasTrend = false;
/** Ends the pause between polls. */
let wake = () => {};
let isWanted = false;

export function refresh() {
  isWanted = true;
  wake();
}

async function poll() {
  const user = login.user;
  try {
    /** @type {{age_ms: number, seen: Seen}} */
    const { age_ms, seen } = await get("status", PATIENCE_MS);
    if (user !== login.user) return;
    if (seen.at - (feed.seen?.at ?? 0) > GAP_S) hasTrend = false;
    Object.assign(feed, { seen, seenAtMs: Date.now() - age_ms, hasFailed: false });
    extend(seen);
    feed.dispatchEvent(new Event("news"));
    if (!hasTrend) fetchTrend();
  } catch (fault) {
    if (!(fault instanceof Displaced)) feed.hasFailed = true;
  }
  feed.dispatchEvent(new Event("tick"));
}

/** Beside the polls, so that it can't delay them. */
async function fetchTrend() {
  const user = login.user;
  hasTrend = true;
  try {
    const trend = await get("trend");
    if (user !== login.user || !feed.seen) return;
    feed.trend = trend;
    extend(feed.seen);
    feed.dispatchEvent(new Event("news"));
  } catch {
    hasTrend = false;
  }
}

/** @param {Seen} seen */
function extend({ at, status }) {
  const { time, channels, trips } = feed.trend;
  const last = time.at(-1) ?? -Infinity;
  if (at < last - GAP_S) hasTrend = false;
  if (at <= last) return;
  for (const name of Object.keys(status.readings)) channels[name] ??= time.map(() => null);
  /** @type {(at: number, value: (name: string) => number | null) => void} */
  const add = (at, value) => {
    time.push(at);
    for (const [name, values] of Object.entries(channels)) values.push(value(name));
  };
  // No line is drawn across a time of which nothing is known.
  if (time.length && at - last > GAP_S) add(last + 0.001, () => null);
  add(at, (name) => status.readings[name]?.value ?? null);
  const old = time.findIndex((it) => it >= at - KEPT_S);
  for (const column of [time, ...Object.values(channels)]) column.splice(0, old);
  for (const trip of status.trips) {
    const mark = { name: trip.name, at: Date.parse(trip.at) / 1000 };
    if (!trips.some((it) => it.name === mark.name && Math.abs(it.at - mark.at) < 0.01)) trips.push(mark);
  }
}

export async function follow() {
  login.addEventListener("change", () => {
    Object.assign(feed, { seen: null, trend: { time: [], channels: {}, trips: [] }, hasFailed: false });
    refresh();
  });
  document.addEventListener("visibilitychange", refresh);
  setInterval(() => feed.dispatchEvent(new Event("tick")), EVERY_MS / 4);
  for (;;) {
    isWanted = false;
    if (login.user) await poll();
    if (isWanted) continue;
    await new Promise((resolve) => {
      wake = () => resolve(null);
      setTimeout(resolve, EVERY_MS);
    });
  }
}
