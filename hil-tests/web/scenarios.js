// What a person does at the console. `browser.rs` starts a rig, and names the scenario to play on it.

import assert from "node:assert/strict";
import { execFile, execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { SIZES, launch, logIn } from "./chromium.js";

const { CONSOLE_URL, LABHARNESS, SITE, DAEMON_ID, LABHARNESS_SCREENSHOTS } = process.env;
const { browser, page } = await launch(CONSOLE_URL);
const faults = [];
page.on("pageerror", (fault) => faults.push(fault.stack));
page.on("console", (line) => /Content Security|Trusted/.test(line.text()) && faults.push(line.text()));

const labharness = (...words) => execFileSync(LABHARNESS, ["--site", SITE, ...words]);
const button = (name) => page.getByRole("button", { name, exact: true });
const press = (name) => button(name).first().tap();
const follow = (name) => page.getByRole("link", { name, exact: true }).first().tap();
const see = (text) => page.getByText(text).first().waitFor();
const verdict = (text) => page.locator("#verdict").getByText(text).waitFor();
const reading = (name) => page.locator(".legend li", { hasText: name }).locator(".value");
const picture = () =>
  page
    .getByLabel("Plot in °C", { exact: true })
    .locator("canvas")
    .evaluate((it) => it.toDataURL());

/** As another caller on the box would. */
function submit(capability, intent, steps) {
  const file = join(SITE, "task.json");
  writeFileSync(file, JSON.stringify({ capability, intent, inputs: { steps } }));
  // How the task ends is for the scenario to judge.
  execFile(LABHARNESS, ["--site", SITE, "try", file], () => {});
}

/** At each size: the e-stop can be pressed, touch targets are large, and nothing runs off the side. */
async function inspect(name) {
  for (const [size, viewport] of Object.entries(SIZES).reverse()) {
    await page.setViewportSize(viewport);
    await button("Emergency stop").tap({ trial: true });
    const flaws = await page.evaluate(() => {
      const targets = [...document.querySelectorAll("button, a, input, select, summary")];
      const small = targets.filter((it) => it.checkVisibility() && it.getBoundingClientRect().height < 44);
      const wide = [...document.querySelectorAll("header, main, .panel")].filter(
        (it) => it.scrollWidth > it.clientWidth,
      );
      return [...small, ...wide].map((it) => `${it.tagName} ${it.textContent.slice(0, 40)}`);
    });
    if (LABHARNESS_SCREENSHOTS) await page.screenshot({ path: join(LABHARNESS_SCREENSHOTS, `${name}-${size}.png`) });
    assert.deepEqual(flaws, [], `${name} at ${size} size`);
  }
}

async function addStep(skill, param, value) {
  await press("Add a step");
  const editor = page.locator(".editors > li").last();
  await editor.getByRole("combobox").selectOption(skill);
  await editor.getByLabel(param).fill(value);
}

const scenarios = {
  async "a whole run"() {
    await logIn(page);
    await verdict("Safe and idle");
    await inspect("idle");
    await follow("New task");
    await page.getByLabel("Capability").selectOption("furnace-process");
    await page.getByLabel("What should be done?").fill("Anneal under 50 sccm of argon at 600 °C for 12 hours");
    await addStep("flow_argon", "flow (sccm)", "50");
    await addStep("heat_furnace", "temperature (°C)", "500");
    await addStep("wait", "duration", "12");
    await page.locator(".editors > li").last().getByRole("combobox").last().selectOption("h");
    await press("Preview the plan");
    await see("temperature = 500 °C");
    await page.getByLabel("temperature (°C)").fill("600");
    assert.equal(await button("Submit these steps").count(), 0, "an edit withdraws the preview");
    await press("Preview the plan");
    await see("temperature = 600 °C");
    await inspect("preview");
    await press("Submit these steps");

    await see("A task needs approval");
    await inspect("waiting");
    await press("Review…");
    const terms = await page
      .getByRole("dialog")
      .innerText()
      .then((text) => text.replaceAll("\u00a0", " "));
    for (const term of [
      "local",
      "Anneal under",
      "temperature = 600 °C",
      "R4",
      "Hazards\nheat",
      "duration = 12 h",
      "72 h",
      "0 °C to 1000 °C",
    ]) {
      assert.ok(terms.includes(term), `${term} isn't in: ${terms}`);
    }
    await button("Approve").tap({ trial: true });
    await inspect("approval");
    await press("Approve");

    await verdict("May be live: heat");
    const before = await picture();
    await reading("furnace.temperature")
      .getByText(/^[2-6]\d\d(\.\d+)? °C$/)
      .waitFor();
    assert.notEqual(await picture(), before);
    await see("Held for");
    await page.reload();
    await reading("furnace.setpoint").getByText("600 °C").waitFor();
    await see(/Held for (\d\d min|\d+ h)/);
    await inspect("running");
    await press("Pause");
    await press("Resume…");
    await press("Resume");
    await verdict("Running");

    await press("Emergency stop");
    await verdict("web:operator stopped the rig");
    await button("Acknowledge").first().waitFor();
    await inspect("stopped");
    await press("Acknowledge");
    await see("acknowledged by web:operator");
    await press("Reset…");
    await press("Reset");
    await verdict(/Cooling or purging|Safe and idle/);

    await follow("History");
    await page.getByRole("searchbox").fill("nothing like it");
    await press("Search");
    await see("No task matches");
    await page.getByRole("searchbox").fill("anneal");
    await press("Search");
    const failed = page.getByRole("article").filter({ hasText: "Failed" });
    await failed.waitFor();
    await inspect("history");
    await failed.getByRole("link", { name: "Plot and files" }).tap();
    await reading("furnace.temperature").getByText("°C").waitFor();
    const [download] = await Promise.all([page.waitForEvent("download"), follow("Report")]);
    assert.match(download.suggestedFilename(), /-report\.html$/);
    assert.match(readFileSync(await download.path(), "utf8"), /Anneal under 50 sccm/);
    await inspect("task");
  },

  async "a wrong password"() {
    await logIn(page, "operator", "not the password");
    await see("The name or the password is wrong");
    assert.equal(await page.getByRole("link").count(), 0);
    await inspect("login");
    await press("Emergency stop");
    await see("The rig is stopped and latched");

    await logIn(page, "viewer");
    await verdict("web:anonymous@127.0.0.1 stopped the rig");
    await see("Alarm since");
    assert.deepEqual(await page.getByRole("button").allTextContents(), ["Log out", "Emergency stop"]);
    await page.emulateMedia({ colorScheme: "dark" });
    await inspect("viewer");
    labharness("user", "remove", "viewer");
    await see("Your login has ended");
  },

  async "a lost connection"() {
    await logIn(page);
    await verdict("Safe and idle");
    labharness("sim", "set", "tube.temperature", "-300");
    await reading("tube.temperature").getByText("no reading").waitFor();
    await verdict("No sound reading from tube.temperature");
    await inspect("silent");
    labharness("sim", "set", "tube.temperature", "auto");
    await verdict("Safe and idle");

    await page.context().setOffline(true);
    await verdict("No connection");
    const look = await reading("tube.temperature").evaluate((it) => getComputedStyle(it).textDecorationLine);
    assert.equal(look, "line-through");
    await press("Emergency stop");
    await see("The stop is NOT confirmed: the box didn't answer");
    await inspect("lost");
    await page.context().setOffline(false);
    await verdict("Safe and idle");

    // A frozen daemon refuses nothing: its requests just hang.
    process.kill(Number(DAEMON_ID), "SIGSTOP");
    await verdict("No connection");
    await press("Emergency stop");
    await see("The stop is NOT confirmed yet");
    process.kill(Number(DAEMON_ID), "SIGCONT");
    await verdict(/Stopped|Tripped/);
  },

  async "markup in an intent"() {
    const markup = `<img src=x onerror="document.title='run'"><script>document.title='run'</script><i id="own">&amp;</i>`;
    const intent = `${markup} ${"x".repeat(300)}`;
    const check = async (place) => {
      assert.equal(await page.locator(`${place} blockquote`).first().textContent(), intent);
      assert.equal(await page.locator("img, #own, body script").count(), 0);
      await inspect("markup");
    };
    submit("furnace-process", intent, [
      { skill: "heat_furnace", args: { temperature: 100 } },
      { skill: "wait", args: { duration: 36000 } },
    ]);
    await logIn(page);
    await check("main");
    await press("Review…");
    await check("#sheet");

    const [{ session_id }] = JSON.parse(labharness("status", "--json")).sessions;
    labharness("approve", session_id);
    await see("someone else has answered it");
    assert.ok(await button("Approve").isDisabled());
    await press("Go back");
    labharness("cancel", session_id);
    await page.getByText(session_id.slice(0, 8)).first().waitFor({ state: "detached" });
    await follow("History");
    await see("Aborted");
    await check("main");
  },

  async "prompts and an abort"() {
    submit("cvd-material-synthesis", "Grow MoS2 at 720 °C", [{ skill: "grow_mos2", args: { temperature: 720 } }]);
    await logIn(page);
    await press("Review…");
    await press("Approve");
    await press("Continue…");
    await page.getByRole("dialog").getByText("seal the tube").waitFor();
    await inspect("prompt");
    await press("Confirm and continue");
    await verdict("Running");
    await press("Abort…");
    await press("Go back");
    await press("Abort…");
    await inspect("abort");
    await press("Abort the task");
    await see("Take the sample out");
    await press("Continue…");
    await press("Confirm and continue");
    await page.getByText("Grow MoS2").first().waitFor({ state: "detached" });
  },
};

try {
  await scenarios[process.argv[2]]();
  assert.deepEqual(faults, []);
} catch (fault) {
  console.error(fault, faults, await page.locator("body").innerText());
  process.exitCode = 1;
}
await browser.close();
// A `labharness try` that is still waiting ends with the daemon.
process.exit();
