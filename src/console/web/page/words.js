// The daemon's terms, as people say them.

/** @type {Record<string, string>} */
const MODES = {
  full: "Full service",
  offline: "Offline: the broker can't be reached",
  no_model: "No model: takes steps, but not words",
  read_only: "Read only: the rig is latched",
};

/** @type {Record<string, string>} */
const RISKS = { R1: "only reads", R2: "reversible", R3: "irreversible", R4: "physical resources", R5: "hazardous" };

/** @param {string} name */
export const mode = (name) => MODES[name] ?? name;

/** @param {string} level */
export const risk = (level) => `${level}, ${RISKS[level]}`;

/** @param {string} name */
export const state = (name) => name.charAt(0) + name.slice(1).toLowerCase();

/** @param {string} name */
export const trip = (name) => (name === "estop" ? "emergency stop" : name.replaceAll("_", " "));

/** @param {string} id */
export const shortId = (id) => id.slice(0, 8);

/** @param {number} value */
export const number = (value) => String(Number(value.toPrecision(5)));

/** @param {number} value */
export const reading = (value) => String(Number(value.toPrecision(Math.abs(value) < 1 ? 3 : 4)));

/**
 * Keeps each number on one line with its unit.
 * @param {string} text
 */
export const unbroken = (text) => text.replace(/(\d) /g, "$1\u00a0");

/** @param {number} seconds */
export function duration(seconds) {
  const minutes = Math.round(seconds / 60);
  if (seconds < 90) return `${Math.round(seconds)} s`;
  if (minutes < 60) return `${minutes} min`;
  return `${Math.floor(minutes / 60)} h${minutes % 60 ? ` ${minutes % 60} min` : ""}`;
}

/** @param {string | number} when A timestamp, or Unix milliseconds. */
export function moment(when) {
  const date = new Date(when);
  const time = date.toLocaleTimeString([], { hourCycle: "h23" });
  const isToday = date.toDateString() === new Date().toDateString();
  return isToday ? time : `${date.toLocaleDateString([], { dateStyle: "medium" })}, ${time}`;
}
