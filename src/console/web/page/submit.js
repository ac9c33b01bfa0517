// The screen for a new task. Any edit withdraws the preview, and only a preview can be submitted.

import { post } from "./api.js";
import { button, choice, explain, facts, field, fill, make, toast } from "./dom.js";
import { refresh } from "./feed.js";
import { riskTag, steps } from "./task.js";
import * as words from "./words.js";

/** @import { Preview, Rig, Screen, Skill } from "./types.js" */

const PLANNING_PATIENCE_MS = 600_000;

/**
 * @param {Skill[]} skills
 * @param {() => void} onRemove
 */
function stepEditor(skills, onRemove) {
  const [skill, params] = [
    choice(skills.map(({ name }) => [name, name.replaceAll("_", " ")])),
    make("div", "row params"),
  ];
  const about = make("p", "quiet");
  /** @type {[string, () => string | number | null][]} */
  let inputs = [];
  const draw = () => {
    const chosen = skills.find((it) => it.name === skill.value);
    inputs = [];
    about.textContent = chosen?.description ?? "";
    const fields = Object.entries(chosen?.params ?? {}).map(([name, param]) => {
      const input = Object.assign(make("input"), { type: "number", step: "any", required: param.default === null });
      input.placeholder = param.default === null ? "" : words.number(param.default);
      if (param.unit !== "s") {
        inputs.push([name, () => (input.value === "" ? null : input.valueAsNumber)]);
        return field(`${name} (${param.unit})`, input);
      }
      const unit = choice(["s", "min", "h"].map((it) => [it, it]));
      input.placeholder &&= `${input.placeholder} s`;
      inputs.push([name, () => (input.value === "" ? null : `${input.value} ${unit.value}`)]);
      return make("div", "row params", field(name, input), field("in", unit));
    });
    fill(params, ...fields);
  };
  skill.addEventListener("change", draw);
  draw();
  const read = () => ({ skill: skill.value, args: Object.fromEntries(inputs.map(([name, value]) => [name, value()])) });
  const top = make("div", "row params", field("Step", skill), button("Remove", "", onRemove));
  return { node: make("li", "stack", top, about, params), read };
}

/** @param {string} text */
function parseInputs(text) {
  try {
    return JSON.parse(text.trim() || "{}");
  } catch (cause) {
    throw new Error('the inputs must be a JSON object, such as {"substrate": "SiO2/Si"}', { cause });
  }
}

/**
 * @param {Rig} rig
 * @returns {Screen}
 */
export function newTask({ capabilities }) {
  if (!capabilities.length) {
    return {
      node: make("p", "card", "This box takes no local tasks. To allow them, add [callers.local] to labharness.toml."),
    };
  }
  const capability = choice(capabilities.map(({ name }) => [name, name]));
  const dataClass = choice([
    ["T2", "T2: access is logged"],
    ["T1", "T1: public"],
    ["T3", "T3: encrypted, and hidden from viewers"],
    ["T4", "T4: also released only by an operator"],
  ]);
  const intent = Object.assign(make("textarea"), { rows: 3, required: true, maxLength: 2000 });
  const inputs = Object.assign(make("textarea"), { rows: 3, spellcheck: false });
  const [about, hint, list, outcome] = [
    make("p", "quiet"),
    make("p", "quiet"),
    make("ol", "editors"),
    make("div", "card stack"),
  ];
  /** @type {Set<ReturnType<typeof stepEditor>>} */
  const editors = new Set();
  const chosen = () => capabilities.find((it) => it.name === capability.value);

  let edits = 0;
  const withdraw = () => {
    edits += 1;
    fill(outcome, make("p", "quiet", "Preview the plan to see its steps and risk. A preview moves nothing."));
  };
  const showEditors = () => {
    fill(list, ...[...editors].map((it) => it.node));
    withdraw();
  };
  const addStep = () => {
    const editor = stepEditor(chosen()?.skills ?? [], () => editors.delete(editor) && showEditors());
    editors.add(editor);
    showEditors();
  };
  const startOver = () => {
    about.textContent = chosen()?.description ?? "";
    editors.clear();
    showEditors();
  };

  const showPreview = (/** @type {Preview} */ { preview, plan, risk, needs_approval, estimated_s }) => {
    const submit = async () => {
      await post("submit", { preview }).finally(withdraw);
      toast("Submitted.");
      location.hash = "#/";
      refresh();
    };
    fill(
      outcome,
      make("h3", "", "These steps will run"),
      steps(plan),
      facts([
        ["Risk", riskTag(risk)],
        ["Takes about", words.duration(estimated_s)],
        ["Starts", needs_approval ? "once it is approved" : "as soon as the rig is free"],
      ]),
      make("div", "row", button("Submit these steps", "primary acts", submit)),
    );
  };
  const preview = async () => {
    if (!form.reportValidity()) return;
    const edit = edits;
    fill(outcome, make("p", "", "Planning…"));
    try {
      const spelledOut = editors.size ? { steps: [...editors].map((it) => it.read()) } : {};
      const draft = { capability: capability.value, intent: intent.value, data_class: dataClass.value };
      const plan = await post(
        "preview",
        { ...draft, inputs: { ...parseInputs(inputs.value), ...spelledOut } },
        PLANNING_PATIENCE_MS,
      );
      if (edit === edits) showPreview(plan);
    } catch (fault) {
      if (edit === edits) fill(outcome, make("p", "note bad", explain(fault)));
    }
    outcome.scrollIntoView({ block: "nearest" });
  };

  const form = make(
    "form",
    "card stack",
    field("Capability", capability),
    about,
    field("What should be done?", intent),
    hint,
    list,
    make("div", "row", button("Add a step", "", addStep)),
    make(
      "details",
      "",
      make("summary", "", "Data class and inputs"),
      make("div", "stack", field("Data class", dataClass), field("Inputs (JSON)", inputs)),
    ),
    make("div", "row", button("Preview the plan", "primary acts", preview)),
  );
  form.addEventListener("input", withdraw);
  form.addEventListener("submit", (event) => event.preventDefault());
  capability.addEventListener("change", startOver);
  startOver();
  const column = (/** @type {string} */ title, /** @type {HTMLElement} */ body) =>
    make("section", "stack", make("h2", "", title), body);
  return {
    node: make("div", "halves narrow", column("New task", form), column("Preview", outcome)),
    update({ status }) {
      hint.textContent =
        status.mode === "no_model"
          ? "This box has no model to plan from words, so add the steps yourself."
          : "The box plans from your words, unless you add the steps yourself.";
    },
  };
}
