// The login screen.

import { become, post } from "./api.js";
import { explain, field, fill, make } from "./dom.js";

/** @import { Screen } from "./types.js" */

/**
 * @param {boolean} wasCutOff
 * @returns {Screen}
 */
export function loginScreen(wasCutOff) {
  const name = Object.assign(make("input"), {
    required: true,
    autocomplete: "username",
    autocapitalize: "none",
    spellcheck: false,
  });
  const password = Object.assign(make("input"), { required: true, autocomplete: "current-password", type: "password" });
  const ended =
    "Your login has ended, or the daemon has restarted. This page isn't watching the rig until you log in again.";
  const trouble = Object.assign(make("div", "", wasCutOff && make("p", "note warn", ended)), { role: "alert" });
  const submit = make("button", "primary", "Log in");
  const form = make(
    "form",
    "card stack login",
    make("h3", "", "Log in to see the rig"),
    trouble,
    field("Name", name),
    field("Password", password),
    submit,
    make("p", "quiet", "The emergency stop works without logging in."),
  );
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    submit.disabled = true;
    try {
      become((await post("login", { name: name.value, password: password.value })).user);
    } catch (fault) {
      fill(trouble, make("p", "note bad", explain(fault)));
      password.value = "";
      password.focus();
    }
    submit.disabled = false;
  });
  return { node: form };
}
