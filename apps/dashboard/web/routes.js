// Every view's state is in its address: #/PATH?QUERY.

import { queryOf } from "./api.js";

export function currentRoute() {
  const [path, ...rest] = location.hash.replace(/^#\/?/, "").split("?");
  return { path, query: new URLSearchParams(rest.join("?")) };
}

/** @param {string} key @param {string} [tab] @param {Params} [params] */
export function runLink(key, tab = "", params = {}) {
  return `#/runs/${encodeURIComponent(key)}${tab && "/"}${tab}${queryOf(params)}`;
}

/** This view, with some of its query changed. @param {Params} changes */
export function linkWith(changes) {
  const { path, query } = currentRoute();
  const kept = Object.fromEntries([...query.keys()].map((key) => [key, query.getAll(key)]));
  return `#/${path}${queryOf({ ...kept, ...changes })}`;
}

/** @param {Params} changes */
export function goWith(changes) {
  location.hash = linkWith(changes);
}

/** The same, for a change that the Back button should pass over. @param {Params} changes */
export function stayWith(changes) {
  location.replace(linkWith(changes));
}
