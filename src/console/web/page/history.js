// Past tasks: the list with its search, and one task's plots and files.

import { get } from "./api.js";
import { button, explain, fill, link, make } from "./dom.js";
import { feed } from "./feed.js";
import { plots } from "./plots.js";
import { byline, quote } from "./task.js";
import * as words from "./words.js";

/** @import { PastTask, Plot, Rig, Screen } from "./types.js" */

/** @type {Record<string, string>} */
const MAIN_FILES = { "report.html": "Report", "samples.csv": "Samples (CSV)", "result.json": "Result (JSON)" };

/**
 * @param {PastTask} task
 * @param {string[]} names
 */
function downloads({ session_id, files }, names) {
  const href = (/** @type {string} */ name) => `api/tasks/${session_id}/files/${encodeURIComponent(name)}`;
  const offered = names.filter((name) => files.includes(name));
  return offered.map((name) =>
    Object.assign(link(MAIN_FILES[name] ?? name, href(name), "button download"), { download: "" }),
  );
}

/**
 * @param {PastTask} task
 * @param {HTMLElement[]} actions
 */
function card(task, actions) {
  const state = task.dry_run
    ? make("span", "tag", "Preview: nothing ran")
    : make("span", `tag ${task.final_state}`, words.state(task.final_state));
  return make(
    "article",
    "card stack",
    make("div", "row", state, make("b", "", words.moment(task.closed_at)), byline(task)),
    task.withheld ? make("p", "quiet", "Only operators may see this task's words and data.") : quote(task.intent),
    actions.length > 0 && make("div", "row", ...actions),
  );
}

/** @param {PastTask} task */
function entry(task) {
  const plot = link("Plot and files", `#/task/${task.session_id}`);
  return card(task, task.withheld || task.dry_run ? [] : [plot, ...downloads(task, Object.keys(MAIN_FILES))]);
}

/** @returns {Screen} */
export function history() {
  const search = Object.assign(make("input", "grow"), { type: "search", ariaLabel: "Search" });
  search.placeholder = "Words, caller, capability or id";
  const [list, end] = [make("div", "stack"), make("div")];
  let searches = 0;

  const load = async (/** @type {Record<string, string>} */ query) => {
    const own = ++searches;
    fill(end, make("p", "quiet", "Loading…"));
    try {
      /** @type {{tasks: PastTask[], more: boolean}} */
      const { tasks, more } = await get(`history?${new URLSearchParams(query)}`);
      if (own !== searches) return;
      list.append(...tasks.map(entry));
      const older = () => load({ ...query, before: tasks.at(-1)?.closed_at ?? "" });
      const none = query.search ? "No task matches." : "No task has ended yet.";
      fill(end, more ? button("Show older tasks", "", older) : !list.children.length && make("p", "card quiet", none));
    } catch (fault) {
      if (own === searches) fill(end, make("p", "note bad", explain(fault)));
    }
  };
  const find = () => {
    fill(list);
    load({ search: search.value.trim() });
  };
  const form = make("form", "row", search, make("button", "primary", "Search"));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    find();
  });
  find();
  return { node: make("section", "stack narrow", make("h2", "", "History"), form, list, end) };
}

/**
 * @param {Rig} rig
 * @param {string} id
 * @returns {Screen}
 */
export function taskRecord(rig, id) {
  const [about, trouble, run] = [
    make("div"),
    make("div", "", make("p", "quiet", "Loading…")),
    plots(rig, "The whole run"),
  ];
  let isOpen = true;
  run.node.hidden = true;

  const loadPlot = async () => {
    /** @type {Plot} */
    const plot = await get(`tasks/${id}/plot`);
    if (!isOpen) return;
    run.node.hidden = !plot.time.length;
    fill(trouble, !plot.time.length && make("p", "card quiet", "This task has no samples."));
    if (plot.time.length) run.show(plot);
  };
  const loadAbout = async () => {
    const live = feed.seen?.status.sessions.find((it) => it.session_id === id);
    if (live) {
      const asOf = make("p", "grow", `This task is live. The plots are as of ${words.moment(Date.now())}.`);
      fill(
        about,
        make(
          "article",
          "card stack",
          byline(live),
          quote(live.intent),
          make("div", "row", asOf, button("Refresh", "", load)),
        ),
      );
      return;
    }
    /** @type {{tasks: PastTask[]}} */
    const { tasks } = await get(`history?search=${id}`);
    fill(
      about,
      ...tasks
        .filter((it) => it.session_id === id)
        .map((it) => card(it, downloads(it, [...new Set([...Object.keys(MAIN_FILES), ...it.files])]))),
    );
  };
  const load = () =>
    Promise.all([loadPlot(), loadAbout()]).catch((fault) => fill(trouble, make("p", "note bad", explain(fault))));

  let hasLoaded = false;
  return {
    node: make("section", "stack record", make("h2", "", `Task ${words.shortId(id)}`), about, trouble, run.node),
    update() {
      if (!hasLoaded) load();
      hasLoaded = true;
    },
    close() {
      isOpen = false;
      run.close();
    },
  };
}
