// Plots of a rig's channels, one for each unit, with setpoints dashed and limits and trips marked.

import { choice, make } from "./dom.js";
import * as words from "./words.js";

/** @import { Channel, Limit, Mark, Plot, Rig } from "./types.js" */

/** Told apart with any colour vision, and none of them the red of limits and trips. */
const COLOURS = ["#1f78c8", "#d98200", "#009e73", "#a463c9", "#7a8594"];
const DANGER = "#e0362c";
const AXIS = {
  stroke: "#748091",
  font: "12px system-ui",
  grid: { stroke: "#74809126", width: 1 },
  ticks: { show: false },
};
const HEIGHT = 170;
const LEAST_SPAN_S = 60;

/**
 * @param {uPlot} chart
 * @param {Limit[]} limits
 * @param {Mark[]} trips
 */
function drawMarks(chart, limits, trips) {
  const [{ ctx, bbox }, dot] = [chart, devicePixelRatio];
  const [right, bottom] = [bbox.left + bbox.width, bbox.top + bbox.height];
  const line = (/** @type {[number, number, number, number]} */ ...[x0, y0, x1, y1]) => {
    ctx.beginPath();
    ctx.moveTo(x0, y0);
    ctx.lineTo(x1, y1);
    ctx.stroke();
  };
  ctx.save();
  Object.assign(ctx, { strokeStyle: DANGER, fillStyle: DANGER, lineWidth: dot, font: `${12 * dot}px system-ui` });
  for (const { kind, value } of limits) {
    const y = chart.valToPos(value, "y", true);
    ctx.setLineDash(kind === "at most" ? [2 * dot, 4 * dot] : []);
    if (y >= bbox.top && y <= bottom) line(bbox.left, y, right, y);
  }
  ctx.setLineDash([]);
  ctx.lineWidth = 2 * dot;
  let labelled = -Infinity;
  for (const { at, name } of trips) {
    const x = chart.valToPos(at, "x", true);
    if (x < bbox.left || x > right + dot) continue;
    line(x, bbox.top, x, bottom);
    // Of trips that come close together, the first cause gets the label.
    if (x - labelled < 120 * dot) continue;
    const side = x > bbox.left + bbox.width / 2 ? -1 : 1;
    Object.assign(ctx, { textAlign: side < 0 ? "right" : "left", textBaseline: "bottom" });
    ctx.fillText(words.trip(name), x + side * 4 * dot, bbox.top);
    labelled = x;
  }
  ctx.restore();
}

/**
 * @param {string} unit
 * @param {Channel[]} channels
 * @param {() => boolean} showsLimits
 */
function figure(unit, channels, showsLimits) {
  const leaders = [...new Set(channels.map((it) => it.measured_by ?? it.name))];
  const colour = (/** @type {Channel} */ it) => COLOURS[leaders.indexOf(it.measured_by ?? it.name) % COLOURS.length];
  const limits = channels.flatMap((it) => it.limits);
  const keys = channels.map((channel) => {
    const [swatch, value] = [make("i", channel.is_output ? "dashed" : ""), make("b", "value")];
    swatch.style.borderColor = colour(channel) ?? "";
    return { value, node: make("li", "", swatch, make("span", "grow", channel.name), value) };
  });
  const notes = channels.flatMap(({ name, limits }) =>
    limits.map(({ kind, value }) => `${name} ${kind} ${words.number(value)} ${unit}`),
  );
  const [canvas, when] = [make("div", "canvas"), make("span", "quiet")];
  const node = make(
    "figure",
    "card",
    make("figcaption", "row spread", make("h3", "", unit), when),
    canvas,
    make("ul", "legend", ...keys.map((key) => key.node)),
    notes.length > 0 && make("p", "limits", words.unbroken(`Limits: ${notes.join("; ")}`)),
  );
  node.ariaLabel = `Plot in ${unit}`;
  let [trips, missing, isLive] = [/** @type {Mark[]} */ ([]), "", false];

  // A live legend never follows the cursor, since a finger leaves that behind and old values would pass for new.
  const label = (/** @type {uPlot} */ { data, cursor }) => {
    const row = (isLive ? null : cursor.idx) ?? data[0].length - 1;
    const at = data[0][row];
    when.textContent = at && !isLive ? `at ${words.moment(at * 1000)}` : "";
    keys.forEach(({ node, value }, index) => {
      const reading = data[index + 1]?.[row] ?? null;
      value.textContent = reading === null ? missing : `${words.reading(reading)} ${unit}`;
      node.classList.toggle("silent", reading === null && missing === "no reading");
    });
  };
  /** @type {uPlot.Range.Function} */
  const range = (_, least, most) => {
    const all = [least ?? 0, most ?? 0, ...(showsLimits() ? [0, ...limits.map((it) => it.value)] : [])];
    const [low, high] = [Math.min(...all), Math.max(...all)];
    const margin = (high - low || Math.abs(high) || 10) * 0.06;
    return [low - margin, high + margin];
  };
  /** @type {uPlot.Axis.DynamicValues} */
  const clock = (_, ticks, __, ___, step) =>
    ticks.map((at) => {
      const date = new Date(at * 1000);
      const time = date.toTimeString().slice(0, step < 60 ? 8 : 5);
      return step < 6 * 3600 ? time : `${date.toLocaleDateString([], { weekday: "short" })} ${time}`;
    });
  const lines = channels.map((it) => ({
    stroke: colour(it),
    width: 2,
    dash: it.is_output ? [7, 5] : [],
    points: { show: false },
    paths: it.is_output ? uPlot.paths.stepped?.({ align: 1 }) : uPlot.paths.linear?.(),
  }));
  const chart = new uPlot(
    {
      width: 300,
      height: HEIGHT,
      padding: [16, 20, 0, 0],
      legend: { show: false },
      cursor: { y: false },
      scales: { y: { range } },
      axes: [
        { ...AXIS, size: 28, space: 80, values: clock },
        { ...AXIS, size: 52, values: (_, ticks) => ticks.map(words.number) },
      ],
      series: [{}, ...lines],
      hooks: { draw: [(it) => drawMarks(it, limits, trips)], setCursor: [label] },
    },
    [[], ...channels.map(() => [])],
    canvas,
  );
  const sizes = new ResizeObserver(
    () => canvas.clientWidth && chart.setSize({ width: canvas.clientWidth, height: HEIGHT }),
  );
  sizes.observe(canvas);

  /** @type {(plot: Plot, live?: {now: number, withheld: boolean}) => void} */
  const show = (plot, live) => {
    [trips, isLive, missing] = [plot.trips, Boolean(live), live?.withheld ? "withheld" : "no reading"];
    const columns = channels.map((it) => plot.channels[it.name] ?? plot.time.map(() => null));
    chart.batch(() => {
      chart.setData([plot.time, ...columns]);
      // The trip that ends a task comes just after its last sample.
      const max = live?.now ?? Math.max(plot.time.at(-1) ?? 0, ...trips.map((it) => it.at));
      chart.setScale("x", { min: Math.min(plot.time[0] ?? max, max - (live ? LEAST_SPAN_S : 1)), max });
    });
    node.classList.toggle("live", isLive);
    label(chart);
  };
  const close = () => {
    sizes.disconnect();
    chart.destroy();
  };
  return { node, show, close };
}

/**
 * @param {Rig} rig
 * @param {string} title
 */
export function plots(rig, title) {
  const scale = choice([
    ["limits", "Scale to limits"],
    ["data", "Scale to readings"],
  ]);
  scale.ariaLabel = "Scale";
  const inUnit = (/** @type {string} */ unit) => rig.channels.filter((it) => it.unit === unit);
  const isOnlySettings = (/** @type {string} */ unit) => Number(inUnit(unit).every((it) => it.is_output));
  const units = [...new Set(rig.channels.flatMap((it) => (it.unit ? [it.unit] : [])))];
  units.sort((a, b) => isOnlySettings(a) - isOnlySettings(b));
  const figures = units.map((unit) => figure(unit, inUnit(unit), () => scale.value === "limits"));
  let again = () => {};
  scale.addEventListener("change", () => again());
  return {
    node: make(
      "section",
      "stack",
      make("div", "row spread heading", make("h2", "", title), scale),
      make("div", "figures", ...figures.map((it) => it.node)),
    ),
    /** @type {ReturnType<typeof figure>["show"]} */
    show(plot, live) {
      again = () => figures.forEach((it) => it.show(plot, live));
      again();
    },
    close: () => figures.forEach((it) => it.close()),
  };
}
