// Every view's state is in its address: #/PATH?QUERY.

import { queryOf } from "./api.js";

export function currentRoute() {
  const [path, ...rest] = location.hash.replace(/^#\/?/, "").split("?");
  return { path, query: new URLSearchParams(rest.join("?")) };
}

/** @param {string} id @param {string} [tab] @param {Params} [params] */
export function runLink(id, tab = "", params = {}) {
  return `#/runs/${encodeURIComponent(id)}${tab && "/"}${tab}${queryOf(params)}`;
}

/** This view, with some of its query changed. @param {Params} changes */
export function linkWith(changes) {
  const { path, query } = currentRoute();
  return `#/${path}${queryOf({ ...Object.fromEntries(query), ...changes })}`;
}

/** @param {Params} changes */
export function goWith(changes) {
  location.hash = linkWith(changes);
}
