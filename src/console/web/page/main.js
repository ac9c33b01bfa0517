// Starts the page, and shows the screen that its address and the login call for.

import { become, get, isOperator, login, post } from "./api.js";
import { button, explain, fill, link, make, part } from "./dom.js";
import { feed, follow } from "./feed.js";
import { history, taskRecord } from "./history.js";
import { loginScreen } from "./login.js";
import { overview } from "./overview.js";
import { closeSheet } from "./sheet.js";
import { newTask } from "./submit.js";
import { hideVerdict, showVerdict } from "./verdict.js";

/** @import { Identity, Rig, Screen } from "./types.js" */

const RETRY_MS = 2000;

let callee = "labharness";
/** @type {Rig | null} */
let rig = null;
/** @type {Screen | null} */
let screen = null;

/** @param {Screen} next */
function show(next) {
  closeSheet();
  screen?.close?.();
  screen = next;
  fill(part("screen"), next.node).scrollTo(0, 0);
  if (feed.seen) next.update?.(feed.seen);
}

function route() {
  if (!login.user || !rig) return;
  const [, place = "", id = ""] = location.hash.split("/");
  const tab = (/** @type {string} */ label, /** @type {string} */ to) =>
    Object.assign(link(label, `#/${to}`, ""), { ariaCurrent: to === place ? "page" : null });
  const logOut = button("Log out", "plain", () => post("logout", {}).then(() => become(null)));
  const who = make("span", "who", login.user.name, make("small", "", login.user.role));
  fill(
    part("tabs"),
    tab("Overview", ""),
    isOperator() && tab("New task", "new"),
    tab("History", "history"),
    who,
    logOut,
  );
  if (place === "new" && isOperator()) show(newTask(rig));
  else if (place === "history") show(history());
  else if (place === "task" && /^[0-9a-f-]{36}$/.test(id)) show(taskRecord(rig, id));
  else show(overview(rig));
}

/**
 * Tries until it works, or the login changes.
 * @param {string} path
 * @param {(answer: any) => void} use
 */
function insist(path, use) {
  const user = login.user;
  get(path).then(
    (answer) => user === login.user && use(answer),
    (fault) => {
      if (user !== login.user) return;
      show({ node: make("p", "note bad", `${explain(fault)}. Trying again.`) });
      setTimeout(() => user === login.user && insist(path, use), RETRY_MS);
    },
  );
}

/** A login may follow a restart, and so a change to the site. */
function onLogin(/** @type {Event} */ event) {
  rig = null;
  fill(part("tabs"));
  fill(part("toast"));
  hideVerdict();
  document.title = `Logged out · ${callee}`;
  if (!login.user) return show(loginScreen(event instanceof CustomEvent && event.detail));
  show({ node: make("div") });
  insist("rig", (answer) => {
    rig = answer;
    route();
  });
}

follow();
login.addEventListener("change", onLogin);
addEventListener("hashchange", route);
feed.addEventListener("news", () => feed.seen && screen?.update?.(feed.seen));
feed.addEventListener("tick", () => login.user && showVerdict(callee));
insist("login", (/** @type {Identity} */ identity) => {
  part("callee").textContent = callee = identity.callee;
  part("simulated").hidden = !identity.simulated;
  become(identity.user);
});
