// Opens the console in the Chromium that is on PATH, or in $CHROMIUM.

import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { chromium } from "playwright-core";

export const SIZES = { desktop: { width: 1440, height: 900 }, tablet: { width: 820, height: 1180 } };

export async function launch(url) {
  const onPath = process.env.PATH.split(delimiter).map((folder) => join(folder, "chromium"));
  const executablePath = process.env.CHROMIUM ?? onPath.find(existsSync);
  if (!executablePath) throw new Error("there is no `chromium` on PATH; install it, or set CHROMIUM");
  const args = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
  ];
  const browser = await chromium.launch({ executablePath, args });
  const page = await browser.newPage({ viewport: SIZES.desktop, hasTouch: true, locale: "en-GB" });
  page.setDefaultTimeout(Number(process.env.CONSOLE_PATIENCE_MS ?? 120_000));
  await page.goto(url);
  return { browser, page };
}

export async function logIn(page, name = "operator", password = process.env.CONSOLE_PASSWORD) {
  await page.getByLabel("Name").fill(name);
  await page.getByLabel("Password").fill(password);
  await page.getByRole("button", { name: "Log in" }).click();
}
