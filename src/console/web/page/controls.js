// The operator's verbs, and the questions that come before them.

import { post } from "./api.js";
import { facts, make, sentence, toast } from "./dom.js";
import { feed, refresh } from "./feed.js";
import { openSheet } from "./sheet.js";
import { byline, quote, riskTag, steps } from "./task.js";
import * as words from "./words.js";

/** @import { Session, Status } from "./types.js" */

/**
 * @param {object} command
 * @param {string} done What to say if it works.
 */
export async function control(command, done) {
  await post("control", command);
  toast(done);
  refresh();
}

/**
 * What a waiting task wants.
 * @param {Session} session
 */
export function need({ waiting_for, state, activity }) {
  if (waiting_for === "approval") {
    return state === "PENDING"
      ? { title: "A task needs approval", open: "Review…", yes: "Approve", no: "Deny" }
      : { title: "A task's data needs releasing", open: "Review…", yes: "Release", no: "Withhold" };
  }
  return activity.startsWith("paused by an operator")
    ? { title: "A task is paused", open: "Resume…", yes: "Resume", no: "" }
    : { title: "A task is waiting for you", open: "Continue…", yes: "Confirm and continue", no: "" };
}

/**
 * The answer carries the digest of just what is shown here.
 * @param {Session} session
 */
export function review(session) {
  const { session_id, question, estimated_s } = session;
  if (!question) return;
  const { title, yes, no } = need(session);
  const send = (/** @type {string} */ verb, /** @type {string} */ done) => () =>
    control({ verb, session: session_id, digest: question.digest }, done);
  const limits = Object.entries(question.limits);
  const terms = facts([
    ["Caller", session.caller],
    ["Capability", session.capability],
    ["Risk", riskTag(session.risk)],
    ["Hazards", question.hazards.join(", ") || "none"],
    ["Takes about", estimated_s !== null && words.duration(estimated_s)],
    ["Time limit", question.max_duration_s !== null && words.duration(question.max_duration_s)],
    ["Data class", session.data_class],
  ]);
  const request = make(
    "div",
    "stack",
    make("h3", "", "The caller's words"),
    quote(session.intent) || make("p", "quiet", "None."),
    make("h3", "", "The steps"),
    steps(session.plan, session.step),
  );
  const advice = "The checks keep a plan within its bounds. Only you can tell whether it is what the caller meant.";
  openSheet({
    title,
    body: [
      session.state === "PENDING" ? make("p", "quiet", advice) : make("p", "prompt", sentence(session.activity)),
      make("div", "halves", request, terms),
      limits.length > 0 && make("div", "stack", make("h3", "", "The bounds on what it may set"), facts(limits)),
    ],
    answers: no
      ? [
          [no, "danger", send("deny", "Refused.")],
          [yes, "primary", send("approve", "Approved.")],
        ]
      : [[yes, "primary", send("resume", "Confirmed.")]],
    holds: (status) => status.sessions.some((it) => it.question?.digest === question.digest),
  });
}

/** @param {Session} session */
export function confirmAbort(session) {
  const abort = () => control({ verb: "abort", session: session.session_id }, "The task is being aborted.");
  openSheet({
    title: "Abort this task?",
    body: [
      byline(session),
      quote(session.intent),
      make("p", "", "Its outputs are shut down, and it can't be resumed. The data so far is kept."),
    ],
    answers: [["Abort the task", "danger", abort]],
    holds: (status) => status.sessions.some((it) => it.session_id === session.session_id),
  });
}

export function confirmReset() {
  const trips = feed.seen?.status.trips ?? [];
  const causes = trips.map((it) =>
    make("li", "", make("b", "", sentence(words.trip(it.name))), ` at ${words.moment(it.at)}: ${it.message}`),
  );
  const names = (/** @type {Status["trips"]} */ all) => all.map((it) => it.name + it.at).join();
  openSheet({
    title: "Reset the rig?",
    body: [
      make("ol", "steps", ...causes),
      make("p", "", "Reset only once you know why it stopped, and have put that right. A reset starts nothing."),
    ],
    answers: [["Reset", "primary", () => control({ verb: "reset" }, "The rig is reset.")]],
    holds: (status) => names(status.trips) === names(trips),
  });
}
