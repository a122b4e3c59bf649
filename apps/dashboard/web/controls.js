// Inputs whose values live in the address.

import { box, h } from "./dom.js";
import { currentRoute, goWith, stayWith } from "./routes.js";

/** @param {Event} event */
export function inputOf(event) {
  return /** @type {HTMLInputElement} */ (event.target);
}

/**
 * @param {string} key @param {string} title @param {[string, string][]} options each value and its text
 * @param {string} chosen @param {Params} [alsoChanges]
 */
export function choice(key, title, options, chosen, alsoChanges = {}) {
  /** @param {Event} event */
  const onchange = (event) => goWith({ [key]: inputOf(event).value, ...alsoChanges });
  const items = options.map(([value, text]) =>
    h("option", { value, defaultSelected: value === chosen }, text),
  );
  return h("label", {}, `${title} `, h("select", { id: key, onchange }, items));
}

/**
 * Escape empties it. Unless it is `live`, it takes effect with Enter.
 * @param {string} key @param {string} label @param {boolean} live @param {Params} [alsoChanges]
 */
export function searchBox(key, label, live, alsoChanges = {}) {
  const apply = () => (live ? stayWith : goWith)({ [key]: element.value, ...alsoChanges });
  const element = h("input", {
    type: "search",
    className: "end",
    placeholder: label,
    ariaLabel: label,
    [live ? "oninput" : "onchange"]: apply,
    onkeydown: (event) => {
      if (event.key === "Escape") {
        element.value = "";
        apply();
      }
    },
  });
  /** Returns the value in the address, and shows it unless somebody is typing. */
  const sync = () => {
    const wanted = currentRoute().query.get(key) ?? "";
    element.value = document.activeElement === element ? element.value : wanted;
    return wanted;
  };
  return { element, sync };
}

/**
 * A check box for one of the values that `key` has in the address. All of one key share a handler,
 * which therefore reads the present values from the box.
 * @param {string} key @param {string} value @param {string[]} present @param {string} label
 */
export function tick(key, value, present, label) {
  /** @param {Event} event */
  const onchange = (event) => {
    const input = inputOf(event);
    const { query } = currentRoute();
    /** @type {string[]} */
    const before = query.has(key) ? query.getAll(key) : JSON.parse(input.dataset.present ?? "[]");
    const others = before.filter((one) => one !== input.value && one !== NONE);
    stayWith({ [key]: input.checked ? [...others, input.value] : others.length ? others : NONE });
  };
  const checked = present.includes(value);
  const element = h("input", { type: "checkbox", value, checked, ariaLabel: label, onchange });
  element.dataset.present = JSON.stringify(present);
  return element;
}

/** Stands for an empty list, where no value at all means the default. */
const NONE = "-";

/** @param {URLSearchParams} query @param {string} key @param {string[]} byDefault */
export function ticked(query, key, byDefault) {
  return query.has(key) ? query.getAll(key).filter((value) => value !== NONE) : byDefault;
}

/** A button that sets `key` to `value`. @param {string} text @param {string} key @param {string | number | null} value @param {boolean} [possible] @param {Params} [alsoChanges] */
export function goButton(text, key, value, possible = true, alsoChanges = {}) {
  /** @param {Event} event */
  const onclick = (event) =>
    goWith({ [inputOf(event).name]: inputOf(event).value, ...alsoChanges });
  return h("button", { name: key, value: `${value ?? ""}`, disabled: !possible, onclick }, text);
}

/** @param {string} title @param {...(Content | Content[])} children */
export function menu(title, ...children) {
  return h("details", { className: "menu" }, h("summary", {}, title), box("card", ...children));
}

/** Has the browser save this text as a file. @param {string} name @param {string} text @param {string} type */
export function download(name, text, type) {
  const href = URL.createObjectURL(new Blob([text], { type }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
