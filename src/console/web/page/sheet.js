// A question laid over the screen. It isn't a modal dialog, because that would disable the emergency stop.

import { button, explain, fill, make, part } from "./dom.js";
import { feed, isStale, refresh } from "./feed.js";

/** @import { Child } from "./dom.js" */
/** @import { Status } from "./types.js" */

/** So that the second half of a double tap can't answer it. */
const DEAF_FOR_MS = 600;

/** Undoes the open sheet. */
let close = () => {};

export const closeSheet = () => close();

/**
 * What it shows never changes. Once `holds` is false it says so, and can only be closed.
 * @param {object} sheet
 * @param {string} sheet.title
 * @param {Child[]} sheet.body
 * @param {[label: string, className: string, act: () => Promise<unknown>][]} sheet.answers
 * @param {(status: Status) => boolean} sheet.holds
 */
export function openSheet({ title, body, answers, holds }) {
  close();
  const [opener, openedAt, listening] = [document.activeElement, performance.now(), new AbortController()];
  const [trouble, choices] = [make("div"), make("fieldset", "row")];
  let [isAnswering, isOutdated] = [false, false];
  const complain = (/** @type {string} */ text) => fill(trouble, make("p", "note bad", text));
  const check = () => {
    if (!isAnswering && !isOutdated && feed.seen && !holds(feed.seen.status)) {
      isOutdated = true;
      complain("This has changed, or someone else has answered it. Go back and look again.");
    }
    choices.disabled = isAnswering || isOutdated || isStale() || performance.now() - openedAt < DEAF_FOR_MS;
  };
  const closeThis = () => {
    if (listening.signal.aborted) return;
    listening.abort();
    fill(part("sheet")).hidden = true;
    part("screen").inert = false;
    if (opener instanceof HTMLElement) opener.focus();
  };
  const answer = async (/** @type {() => Promise<unknown>} */ act) => {
    isAnswering = choices.disabled = true;
    await act().then(closeThis, (fault) => complain(explain(fault)));
    isAnswering = false;
    refresh();
  };
  fill(choices, ...answers.map(([label, className, act]) => button(label, className, () => answer(act))));
  const back = button("Go back", "", closeThis);
  const foot = make("div", "foot", trouble, make("div", "row spread", back, choices));
  const panel = make("section", "panel", make("h2", "", title), make("div", "body", ...body), foot);
  Object.assign(panel, { role: "dialog", ariaLabel: title });
  trouble.role = "alert";

  close = closeThis;
  feed.addEventListener("tick", check, { signal: listening.signal });
  addEventListener("keydown", (event) => event.key === "Escape" && closeThis(), { signal: listening.signal });
  check();
  fill(part("sheet"), panel).hidden = false;
  part("screen").inert = true;
  back.focus();
}
