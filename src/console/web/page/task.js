// How a task is shown, wherever it appears.

import { make } from "./dom.js";
import * as words from "./words.js";

/** @import { Session } from "./types.js" */

/** The daemon's status carries no more of a caller's words than this. */
const MAX_INTENT = 2000;

/**
 * A caller's words, set apart so that they can't pass for the console's own.
 * @param {string} intent
 */
export function quote(intent) {
  const shown = intent.replace(/[\u202a-\u202e\u2066-\u2069]/g, "\ufffd");
  return intent && make("blockquote", "", [...shown].length === MAX_INTENT ? `${shown}… (cut short)` : shown);
}

/**
 * @param {string[]} plan Each as `skill(name = value unit, …)`, perhaps with a goal's bounds after it.
 * @param {number | null} present Counting from 1.
 */
export function steps(plan, present = null) {
  const item = (/** @type {string} */ text, /** @type {number} */ index) => {
    const [, skill = text, args = "", goal = ""] = /^(\w+)\((.*?)\)((?:, which .*)?)$/s.exec(text) ?? [];
    const stage = present === null || index >= present ? "" : index + 1 === present ? "now" : "done";
    return make("li", stage, make("b", "", skill.replaceAll("_", " ")), words.unbroken((args && `: ${args}`) + goal));
  };
  return plan.length > 0 && make("ol", "steps", ...plan.map(item));
}

/** @param {string | null} risk */
export function riskTag(risk) {
  return risk && make("span", `tag ${risk}`, words.risk(risk));
}

/** @param {{capability: string, caller: string, session_id: string}} task */
export function byline({ capability, caller, session_id }) {
  return make("p", "quiet", `${capability} · from ${caller} · ${words.shortId(session_id)}`);
}

/** @param {Session} session */
export function isWithheld({ data_class, intent, plan }) {
  return ["T3", "T4"].includes(data_class) && !intent && !plan.length;
}
