// The banner on every screen, which says whether the rig is safe. It claims so only on fresh, whole evidence.

import { isOperator } from "./api.js";
import { confirmReset } from "./controls.js";
import { button, link, make, part, redraw, sentence } from "./dom.js";
import { feed, isStale } from "./feed.js";
import * as words from "./words.js";

/** @import { Status } from "./types.js" */
/** @typedef {{tone: "safe" | "busy" | "warn" | "tripped" | "unknown", title: string, detail: string}} Verdict */

/**
 * @param {Status} status
 * @returns {Verdict}
 */
function judge({ trips: [first], guard, live, readings, sessions, problem }) {
  const off =
    guard === "watching"
      ? "Every hazard is verified off."
      : "Its hazards are switched off, but it may still be hot or hold gas.";
  const hazards = live.length ? `May be live: ${live.join(", ")}.` : off;
  const doing = { watching: "", making_safe: "Making the rig safe. ", coming_to_rest: "Still cooling or purging. " }[
    guard
  ];
  if (first) {
    const title = first.name === "estop" ? "Stopped by emergency stop" : `Tripped: ${words.trip(first.name)}`;
    return { tone: "tripped", title, detail: `${words.moment(first.at)}: ${first.message}. ${doing}${hazards}` };
  }
  const silent = Object.keys(readings).filter((name) => readings[name]?.value === null);
  if (silent.length) {
    const more = silent.length > 3 ? ` and ${silent.length - 3} more` : "";
    const detail = `No sound reading from ${silent.slice(0, 3).join(", ")}${more}. ${doing}${hazards}`;
    return { tone: "warn", title: "Readings are missing", detail };
  }
  if (problem) return { tone: "warn", title: "Tasks are unknown", detail: `${sentence(problem)}. ${hazards}` };
  if (guard === "making_safe") return { tone: "warn", title: "Making the rig safe", detail: hazards };
  if (guard === "coming_to_rest") {
    return { tone: "warn", title: "Cooling or purging", detail: hazards };
  }
  const has = (/** @type {string} */ state) => sessions.some((session) => session.state === state);
  if (has("RUNNING")) return { tone: "busy", title: "Running, with no trips", detail: hazards };
  if (has("PAUSED")) return { tone: "busy", title: "Paused, with no trips", detail: hazards };
  if (live.length) return { tone: "warn", title: "Not verified safe", detail: hazards };
  return { tone: "safe", title: "Safe and idle", detail: hazards };
}

/** @returns {Verdict} */
function unknown() {
  if (!feed.seen && !feed.hasFailed) return { tone: "unknown", title: "Connecting…", detail: "" };
  const since = feed.seen ? `Everything below is as it was at ${words.moment(feed.seenAtMs)}. ` : "";
  return {
    tone: "unknown",
    title: "No connection: the rig's state is unknown",
    detail: `${since}The stop button may not work: use the hard-wired one. Trying again.`,
  };
}

/** @param {string} callee */
export function showVerdict(callee) {
  const status = isStale() ? null : feed.seen?.status;
  const { tone, title, detail } = status ? judge(status) : unknown();
  const waiting = status?.sessions.filter((session) => session.waiting_for).length ?? 0;
  const alarms = status?.alarms.filter((alarm) => !alarm.acknowledged_by).length ?? 0;
  const isElsewhere = !["", "#/"].includes(location.hash);
  const canReset = tone === "tripped" && isOperator();
  const calls = waiting + alarms > 0;
  // The banner takes over from the e-stop's own note, which would otherwise outlast a reset.
  if (tone === "tripped") part("stop-outcome").querySelector(".good")?.remove();
  document.body.classList.toggle("stale", !status);
  document.title = `${calls ? "(!) " : ""}${title} · ${callee}`;
  redraw(part("verdict"), [tone, title, detail, canReset, calls && isElsewhere], () => [
    make(
      "div",
      `verdict ${tone}`,
      make("span", "sign", { safe: "✓", busy: "●", warn: "!", tripped: "✕", unknown: "?" }[tone]),
      make("div", "grow", make("h2", "", title), make("p", "", detail)),
      calls && isElsewhere && link("Needs a person", "#/", "button call"),
      canReset && button("Reset…", "", confirmReset),
    ),
  ]);
}

export function hideVerdict() {
  document.body.classList.remove("stale");
  redraw(part("verdict"), null, () => []);
}
