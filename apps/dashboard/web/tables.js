// Tables whose order and page are in the address.

import { goButton } from "./controls.js";
import { box, h, muted, table } from "./dom.js";
import { number, plain } from "./format.js";
import { linkWith } from "./routes.js";

/** Those without a value come last, in either direction. @template Row @param {Row[]} rows @param {(row: Row) => unknown} of @param {number} sign */
export function sorted(rows, of, sign) {
  return rows.toSorted((first, second) => {
    const [a, b] = [of(first), of(second)].map((value) => (Number.isNaN(value) ? null : value));
    if (a == null || b == null) {
      return Number(a == null) - Number(b == null);
    }
    const [x, y] = typeof a === "number" && typeof b === "number" ? [a, b] : [plain(a), plain(b)];
    return x < y ? -sign : x > y ? sign : 0;
  });
}

/** A column that prints what it sorts by. @template Row @param {string} key @param {string} title @param {Row[]} rows @param {(row: Row) => unknown} of @returns {Column<Row>} */
export function valueColumn(key, title, rows, of) {
  const kind = rows.some((row) => typeof of(row) === "number") ? "number" : undefined;
  /** @param {unknown} value */
  const shown = (value) =>
    typeof value === "number" && !Number.isFinite(value)
      ? h("strong", { className: "bad" }, number(value))
      : plain(value);
  return { key, title, of, kind, cell: (row) => shown(of(row)) };
}

/** @template Row @param {Row[]} rows @param {URLSearchParams} query @param {string} key @param {number} size */
export function pageOf(rows, query, key, size) {
  const last = Math.max(1, Math.ceil(rows.length / size));
  const page = Math.min(last, Math.max(1, Math.floor(Number(query.get(key))) || 1));
  const pager =
    last > 1 &&
    box(
      "row",
      goButton("Previous", key, page - 1, page > 1),
      goButton("Next", key, page + 1, page < last),
      muted(`Page ${number(page)} of ${number(last)}`),
    );
  return { rows: rows.slice((page - 1) * size, page * size), pager };
}

/**
 * The rows stay in their order until a heading with a `key` is pressed.
 * @template Row @param {Column<Row>[]} columns @param {Row[]} all @param {URLSearchParams} query
 * @param {{size: number, empty: string}} options
 */
export function sortedTable(columns, all, query, { size, empty }) {
  const order = query.get("sort") ?? "";
  const descending = order.startsWith("-");
  const by = columns.find(({ key }) => key === order.slice(Number(descending)));
  const ordered = by?.of ? sorted(all, by.of, descending ? -1 : 1) : all;
  const { rows, pager } = pageOf(ordered, query, "page", size);
  /** @param {Column<Row>} column @returns {Column<Row>} */
  const sortable = (column) => {
    const sort = (column === by && !descending ? "-" : "") + column.key;
    return {
      ...column,
      title: h("a", { href: linkWith({ sort, page: null }) }, column.title),
      sort: column !== by ? undefined : descending ? "descending" : "ascending",
    };
  };
  const heads = columns.map((column) => (column.key ? sortable(column) : column));
  return { content: [table(heads, rows, empty), pager], rows };
}
