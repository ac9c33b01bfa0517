// The first screen: what needs a person, what is running, and the live plots.

import { isOperator } from "./api.js";
import { confirmAbort, control, need, review } from "./controls.js";
import { button, facts, link, make, redraw, sentence } from "./dom.js";
import { feed } from "./feed.js";
import { plots } from "./plots.js";
import { byline, isWithheld, quote, riskTag, steps } from "./task.js";
import * as words from "./words.js";

/** @import { Alarm, Rig, Screen, Seen, Session, Status } from "./types.js" */

/** @param {Alarm} alarm */
function alarmCard({ id, kind, message, since, acknowledged_by }) {
  const acknowledge = () => control({ verb: "acknowledge", id }, "Acknowledged.");
  const by = acknowledged_by ? ` · acknowledged by ${acknowledged_by}` : "";
  return make(
    "article",
    `card alarm row spread ${acknowledged_by ? "" : kind === "trip" ? "urgent" : "calls"}`,
    make(
      "div",
      "grow",
      make("p", "", sentence(message)),
      make("p", "quiet", `Alarm since ${words.moment(since)}${by}`),
    ),
    !acknowledged_by && isOperator() && button("Acknowledge", "acts", acknowledge),
  );
}

/** @param {Session} session */
function sessionCard(session) {
  const { session_id, state, waiting_for, step, plan, estimated_s } = session;
  const wanted = waiting_for && need(session);
  const pause = () => control({ verb: "pause", session: session_id }, "Paused. Its outputs stay as they are.");
  const canAbort = ["PENDING", "RUNNING", "PAUSED"].includes(state) && waiting_for !== "approval";
  const progress = [
    step !== null && `Step ${step} of ${plan.length}`,
    estimated_s !== null && `about ${words.duration(estimated_s)} in all`,
  ];
  const held = make("span", "held");
  held.dataset.heldBy = session_id;
  return make(
    "article",
    `card stack ${wanted ? "calls" : ""}`,
    make("div", "row spread", make("h3", "", wanted ? wanted.title : words.state(state)), riskTag(session.risk)),
    !["running", "waiting for an operator's approval"].includes(session.activity) &&
      make("p", wanted ? "prompt" : "", sentence(session.activity)),
    byline(session),
    isWithheld(session)
      ? make("p", "quiet", "Only operators may see this task's words and data.")
      : quote(session.intent),
    !wanted && steps(plan, step),
    !wanted && make("p", "quiet", sentence(progress.filter(Boolean).join(", ")), held),
    make(
      "div",
      "row",
      isOperator() && wanted && button(wanted.open, "primary acts", () => review(session)),
      isOperator() && state === "RUNNING" && button("Pause", "acts", pause),
      isOperator() && canAbort && button("Abort…", "danger acts", () => confirmAbort(session)),
      step !== null && link("Plot", `#/task/${session_id}`),
    ),
  );
}

/** @param {Status} status */
function troubles({ unavailable, storage }) {
  return [
    ...Object.entries(unavailable).map(([hazard, reason]) => `${hazard} can't be used: ${reason}`),
    ...(storage.room === "ample" ? [] : ["the disk is nearly full, so new tasks are refused"]),
    ...storage.damaged_stores.map((path) => `a damaged store was set aside as ${path}`),
  ];
}

/**
 * @param {Rig} rig
 * @returns {Screen}
 */
export function overview(rig) {
  const [needs, tasks, alarms] = [make("section", "stack"), make("section", "stack"), make("section", "stack")];
  const [box, switches, secrecy] = [make("section", "stack"), make("div", "switches"), make("div")];
  const live = plots(rig, "Live readings");

  const update = (/** @type {Seen} */ { status, withheld, at }) => {
    const { sessions, readings } = status;
    const steady = sessions.map((session) => ({ ...session, held_s: 0 }));
    const [waiting, others] = [steady.filter((it) => it.waiting_for), steady.filter((it) => !it.waiting_for)];
    const [problems, isCalm] = [
      troubles(status),
      !status.trips.length && status.alarms.every((it) => it.acknowledged_by),
    ];
    redraw(needs, [waiting, problems, isCalm, status.trips.length, status.problem], () => [
      make("h2", "", "Needs a person"),
      status.trips.length > 0 && make("p", "card calls", "The rig stays locked until an operator resets it."),
      ...waiting.map(sessionCard),
      ...problems.map((problem) => make("p", "card calls", sentence(problem))),
      status.problem && make("p", "card calls", sentence(status.problem)),
      !waiting.length && !problems.length && isCalm && !status.problem && make("p", "card quiet", "Nothing."),
    ]);
    redraw(alarms, status.alarms, () => status.alarms.map(alarmCard));
    redraw(tasks, [others, status.problem, waiting.length], () => [
      make("h2", "", "Running and queued"),
      ...others.map(sessionCard),
      !others.length &&
        make("p", "card quiet", status.problem ? "Unknown." : waiting.length ? "Nothing else." : "Nothing."),
    ]);
    for (const node of tasks.querySelectorAll("span")) {
      const held_s = sessions.find((it) => it.session_id === node.dataset.heldBy)?.held_s;
      if (held_s !== undefined) node.textContent = held_s ? `Held for ${words.duration(held_s)}` : "";
    }
    redraw(box, [status.mode, status.broker, status.problem], () => [
      make("h2", "", "The box"),
      make(
        "div",
        "card",
        facts([
          ["Mode", status.problem ? "Unknown" : words.mode(status.mode)],
          ["Broker", sentence(status.broker) || "Unknown"],
        ]),
      ),
    ]);
    const positions = rig.channels
      .filter((it) => !it.unit && readings[it.name])
      .map((it) => [it.name, readings[it.name]?.text]);
    redraw(switches, positions, () =>
      positions.map(([name, text]) =>
        make(
          "span",
          `switch ${text === "on" || text === "off" ? text : "silent"}`,
          name,
          " ",
          make("b", "value", text),
        ),
      ),
    );
    redraw(secrecy, withheld, () => [
      withheld && make("p", "card", "Only operators may see the readings while they may be a T3 or T4 task's data."),
    ]);
    live.show(feed.trend, { now: at, withheld });
  };

  const side = make("div", "stack wide", make("div", "stack", needs, alarms), tasks, box);
  const node = make("div", "overview ages", side, make("div", "stack", secrecy, live.node, switches));
  return { node, update, close: live.close };
}
