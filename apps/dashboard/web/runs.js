import { ask } from "./api.js";
import { badge, box, h, muted, table, update } from "./dom.js";
import { moment, number, timeTaken } from "./format.js";
import { linkWith, runLink } from "./routes.js";

const MOST_ROWS = 200;

/** @returns {View} */
export function runsView() {
  /** @type {Set<string>} */
  const chosen = new Set();
  const toComparison = () =>
    (location.hash = `#/compare?${new URLSearchParams([...chosen].map((id) => ["run", id]))}`);
  const compare = h(
    "button",
    { id: "compare", disabled: true, title: "Tick two or more runs", onclick: toComparison },
    "Compare",
  );
  const filter = h("input", {
    type: "search",
    className: "end",
    placeholder: "Filter",
    ariaLabel: "Filter the runs",
    oninput: () => location.replace(linkWith({ filter: filter.value })),
  });
  const listing = box("card");

  /** @param {Event} event */
  function onchange(event) {
    const { value, checked } = /** @type {HTMLInputElement} */ (event.target);
    chosen[checked ? "add" : "delete"](value);
    compare.disabled = chosen.size < 2;
  }

  /** @type {Column<BriefRun>[]} */
  const columns = [
    {
      title: "",
      cell: ({ id }) =>
        h("input", {
          type: "checkbox",
          value: id,
          checked: chosen.has(id),
          ariaLabel: `Compare ${id}`,
          onchange,
        }),
    },
    { title: "Run", cell: ({ id }) => h("a", { href: runLink(id) }, id) },
    { title: "Status", cell: (run) => badge(run.status) },
    { title: "Kind", cell: (run) => run.kind },
    { title: "Progress", kind: "prose", cell: (run) => run.summary },
    { title: "Submitted", cell: (run) => moment(run.submitted) },
    { title: "Time", kind: "number", cell: (run) => timeTaken(run, run) },
  ];
  return {
    element: box("stack", box("row", h("h1", {}, "Runs"), filter, compare), listing),
    async refresh(query) {
      const wanted = query.get("filter") ?? "";
      filter.value = document.activeElement === filter ? filter.value : wanted;
      /** @type {{runs: BriefRun[]}} */
      const { runs } = await ask("runs", { brief: 1 });
      const rows = runs.filter((run) =>
        `${run.id} ${run.status} ${run.kind}`.toLowerCase().includes(wanted.toLowerCase()),
      );
      update(
        listing,
        table(
          columns,
          rows.slice(0, MOST_ROWS),
          runs.length ? "No run matches." : "There are no runs yet. Start one with troupe run.",
        ),
        rows.length > MOST_ROWS &&
          box(
            "row",
            muted(`The latest ${MOST_ROWS} of ${number(rows.length)}. Filter to find others.`),
          ),
      );
    },
  };
}
