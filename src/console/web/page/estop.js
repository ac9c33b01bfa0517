// The emergency stop: one press, no confirmation, never disabled, and no doubt left about whether it was heard.

import { makeWay } from "./api.js";
import { button, explain, fill, make, part } from "./dom.js";

/** After this long the person is sent to the hard-wired stop, though the request goes on. */
const DOUBT_AFTER_MS = 4000;
const SHOWN_FOR_MS = 8000;
const FALLBACK = "Use the hard-wired emergency stop.";

let presses = 0;

part("estop").addEventListener("click", async () => {
  makeWay();
  const press = ++presses;
  const sent = fetch("api/estop", { method: "POST", keepalive: true });

  /** @type {(tone: string, text: string) => HTMLElement} */
  const show = (tone, text) => {
    const note = make("div", `note ${tone}`, make("p", "", text));
    if (tone === "bad") note.append(button("Dismiss", "", () => note.remove()));
    if (press === presses) fill(part("stop-outcome"), note);
    return note;
  };
  show("warn", "Stopping the rig…");
  const doubt = setTimeout(() => show("bad", `The stop is NOT confirmed yet. ${FALLBACK}`), DOUBT_AFTER_MS);
  try {
    const response = await sent;
    const { error } = await response.json();
    if (response.ok) {
      const note = show("good", "The rig is stopped and latched.");
      setTimeout(() => note.remove(), SHOWN_FOR_MS);
    } else {
      show("bad", `${explain(error)}. ${FALLBACK}`);
    }
  } catch {
    show("bad", `The stop is NOT confirmed: the box didn't answer. ${FALLBACK}`);
  }
  clearTimeout(doubt);
});
