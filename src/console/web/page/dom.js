// Builds the page. Text only ever becomes text nodes, and the server's policy refuses any other way.

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {Child[]} children
 */
export function make(tag, className = "", ...children) {
  const node = document.createElement(tag);
  node.className = className;
  return fill(node, ...children);
}

/**
 * @template {HTMLElement} Parent
 * @param {Parent} parent
 * @param {Child[]} children
 */
export function fill(parent, ...children) {
  parent.replaceChildren(...children.flatMap((child) => (child ? [child] : [])));
  return parent;
}

/** @param {string} id */
export function part(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @type {WeakMap<HTMLElement, string>} */
const drawn = new WeakMap();

/**
 * Redraws only when `facts` have changed, so that no button is swapped under a finger.
 * @param {HTMLElement} parent
 * @param {unknown} facts
 * @param {() => Child[]} draw
 */
export function redraw(parent, facts, draw) {
  const key = JSON.stringify(facts);
  if (drawn.get(parent) !== key) {
    drawn.set(parent, key);
    fill(parent, ...draw());
  }
}

/**
 * It is disabled until `act` has finished, and shows any failure.
 * @param {string} label
 * @param {string} className
 * @param {() => unknown} act
 */
export function button(label, className, act) {
  const node = Object.assign(make("button", className, label), { type: "button" });
  node.addEventListener("click", async () => {
    node.disabled = true;
    try {
      await act();
    } catch (fault) {
      toast(explain(fault), "bad");
    }
    node.disabled = false;
  });
  return node;
}

/**
 * @param {string} label
 * @param {string} href
 */
export function link(label, href, className = "button") {
  return Object.assign(make("a", className, label), { href });
}

/**
 * @param {string} label
 * @param {HTMLElement} control
 */
export function field(label, control) {
  return make("label", "field", make("span", "", label), control);
}

/** @param {[value: string, label: string][]} options */
export function choice(options) {
  return make("select", "", ...options.map(([value, label]) => new Option(label, value)));
}

/** @param {[string, Child][]} rows Those without a value are left out. */
export function facts(rows) {
  const shown = rows.filter(([, value]) => value);
  return make("dl", "facts", ...shown.flatMap(([name, value]) => [make("dt", "", name), make("dd", "", value)]));
}

/** @param {string} text */
export function sentence(text) {
  return text.replace(/^[a-z]+(?=[ ,:']|$)(?!:\S)/, (word) => word.charAt(0).toUpperCase() + word.slice(1));
}

/** @param {unknown} fault */
export function explain(fault) {
  return sentence(fault instanceof Error ? fault.message : String(fault));
}

const TOAST_MS = 4000;

/**
 * Bad news stays until it is dismissed.
 * @param {string} text
 * @param {"good" | "bad"} tone
 */
export function toast(text, tone = "good") {
  const note = make("div", `note ${tone}`, make("p", "", text));
  if (tone === "bad") note.append(button("Dismiss", "", () => note.remove()));
  else setTimeout(() => note.remove(), TOAST_MS);
  fill(part("toast"), note);
}
