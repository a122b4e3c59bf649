// Builds elements. Strings only ever become text nodes, so nothing that a run says is markup.

import { percent } from "./format.js";

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<Omit<HTMLElementTagNameMap[Tag], "innerHTML" | "outerHTML">>} [properties]
 * @param {...(Content | Content[])} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function h(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...present(children));
  return element;
}

/** @param {(Content | Content[])[]} children */
function present(children) {
  return /** @type {(Node | string)[]} */ (children.flat().filter(Boolean));
}

/** @param {string} className @param {...(Content | Content[])} children */
export function box(className, ...children) {
  return h("div", { className }, ...children);
}

/**
 * Makes `parent` hold these. What has not changed stays, with its focus, scrolling and selection.
 * An element's `id` must therefore tell apart any that differ in their handlers.
 * @param {Element} parent @param {...(Content | Content[])} children
 */
export function update(parent, ...children) {
  const wanted = present(children).map((child) =>
    typeof child === "string" ? new Text(child) : child,
  );
  wanted.forEach((child, index) => {
    const old = parent.childNodes[index];
    if (!old) {
      parent.append(child);
    } else if (
      old instanceof HTMLElement &&
      child instanceof HTMLElement &&
      old.tagName === child.tagName &&
      old.id === child.id &&
      old.getAttribute("type") === child.getAttribute("type")
    ) {
      adopt(old, child);
    } else if (!old.isEqualNode(child)) {
      old.replaceWith(child);
    }
  });
  [...parent.childNodes].slice(wanted.length).forEach((extra) => extra.remove());
}

/** @param {HTMLElement} old @param {HTMLElement} fresh */
function adopt(old, fresh) {
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "style") {
      old.style.cssText = fresh.style.cssText;
    } else if (value === null && name !== "open") {
      old.removeAttribute(name);
    } else if (value !== null && value !== old.getAttribute(name)) {
      old.setAttribute(name, value);
    }
  }
  if (old instanceof HTMLInputElement && fresh instanceof HTMLInputElement) {
    old.checked = fresh.checked;
    if (old.type === "range" && old !== document.activeElement) {
      old.value = fresh.defaultValue;
    }
  }
  const choice = fresh instanceof HTMLSelectElement ? fresh.value : null;
  update(old, [...fresh.childNodes]);
  if (old instanceof HTMLSelectElement && choice != null && old.value !== choice) {
    old.value = choice;
  }
}

/** @param {Content | Content[]} title @param {...(Content | Content[])} children */
export function card(title, ...children) {
  return h("section", { className: "card" }, h("h2", {}, title), ...children);
}

/** @param {string} text */
export function muted(text) {
  return h("span", { className: "muted" }, text);
}

/** @param {string} status @param {string} [text] */
export function badge(status, text = status) {
  return h("span", { className: `badge tone-${status}` }, text.replaceAll("_", " "));
}

/** A bar over this part of its width. @param {number} from @param {number} to @param {string} [status] */
export function track(from, to, status = "running") {
  const bar = h("span", { className: to > 0 ? `tone-${status}` : "none" });
  Object.assign(bar.style, { left: percent(from), width: percent(Math.min(1, to) - from) });
  return h("span", { className: "track" }, bar);
}

/** @param {[string, number][]} entries each with its share of 1 @param {string} empty */
export function shares(entries, empty) {
  const cells = entries.flatMap(([name, share]) => [
    h("span", {}, name),
    track(0, share),
    box("number", percent(share)),
  ]);
  return cells.length ? box("shares", cells) : muted(empty);
}

/** Those without a value are left out. @param {Record<string, string | false | null | undefined>} values */
export function figures(values) {
  const shown = Object.entries(values).filter(([, value]) => value);
  return h(
    "dl",
    { className: "figures" },
    shown.map(([name, value]) => box("card", h("dt", {}, name), h("dd", {}, value))),
  );
}

/** Its first line, which opens to the rest. @param {string | null | undefined} text */
export function folded(text) {
  const [first, ...rest] = (text ?? "").trimEnd().split("\n");
  return rest.length
    ? h("details", {}, h("summary", {}, first), h("pre", {}, rest.join("\n")))
    : first;
}

/** @template Row @param {Column<Row>[]} columns @param {Row[]} rows @param {string} empty */
export function table(columns, rows, empty) {
  if (!rows.length) {
    return muted(empty);
  }
  const heads = columns.map(({ title, kind, sort }) =>
    h("th", { scope: "col", className: kind ?? "", ariaSort: sort ?? null }, title),
  );
  const body = rows.map((row) =>
    h(
      "tr",
      {},
      columns.map(({ cell, kind }) => h("td", { className: kind ?? "" }, cell(row))),
    ),
  );
  return box("scroll", h("table", {}, h("thead", {}, h("tr", {}, heads)), h("tbody", {}, body)));
}
