// Prints how many milliseconds a 72-hour run's plots take to open in the browser: plot.js LABHARNESS

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { launch, logIn } from "../../hil-tests/web/chromium.js";

const [ROWS, OPENINGS, PASSWORD] = [259_200, 5, "only for this benchmark"];
const [binary, site] = [process.argv[2], mkdtempSync(join(tmpdir(), "labharness-"))];
const run = (words, input) => execFileSync(binary, ["--site", site, ...words], { input, stdio: "pipe" });
const started = [];

async function start(command) {
  started.unshift(spawn(binary, ["--site", site, command], { stdio: ["ignore", "pipe", "ignore"] }));
  await once(started[0].stdout, "data");
}

/** Runs a short task, and gives it three days of samples with the same columns. */
function makeLongRun() {
  const steps = [{ skill: "wait", args: { duration: 300 } }];
  writeFileSync(
    join(site, "task.json"),
    JSON.stringify({ capability: "furnace-process", intent: "72 h", inputs: { steps } }),
  );
  run(["try", join(site, "task.json")]);
  const [session] = readdirSync(join(site, "state/sessions"));
  const file = join(site, "state/sessions", session, "samples.csv");
  const [header, ...real] = readFileSync(file, "utf8").trimEnd().split("\n");
  const [cells, began] = [real.at(-1).split(",").slice(2), Date.now() - ROWS * 1000];
  const hasUnit = header
    .split(",")
    .slice(2)
    .map((heading) => heading.includes("("));
  const row = (_, second) => {
    const noisy = cells.map((cell, column) =>
      hasUnit[column] ? (Number(cell) + 10 + 9 * Math.sin(second / 9000) + Math.random()).toFixed(2) : cell,
    );
    return `${new Date(began + second * 1000).toISOString()},${second}.0,${noisy}\n`;
  };
  writeFileSync(file, `${header}\n${Array.from({ length: ROWS }, row).join("")}`);
}

async function open(page) {
  await page.getByRole("link", { name: "History" }).click();
  return page.getByRole("link", { name: "Plot and files" }).evaluate(async (link) => {
    const [began, frame] = [performance.now(), () => new Promise(requestAnimationFrame)];
    link.click();
    while (!document.querySelector(".legend .value")?.textContent.includes("°C")) {
      if (document.querySelector("main .bad")) throw new Error(document.querySelector("main .bad").textContent);
      await frame();
    }
    await frame();
    return performance.now() - began;
  });
}

try {
  run(["init", "cvd-furnace", "--simulated", "--speed", "120"]);
  run(["user", "add", "operator"], PASSWORD);
  await start("sim");
  await start("run");
  makeLongRun();
  const { browser, page } = await launch(JSON.parse(run(["status", "--json"])).web.url);
  await logIn(page, "operator", PASSWORD);
  const times = [];
  while (times.length < OPENINGS) times.push(await open(page));
  console.log(JSON.stringify(times));
  await browser.close();
} finally {
  for (const child of started) if (child.kill()) await once(child, "exit");
  rmSync(site, { recursive: true });
}
