import { ask, keyOf } from "./api.js";
import { badge, box, card, figures, h, muted, table, track, update } from "./dom.js";
import { bytes, number, percent, timeTaken } from "./format.js";
import { runLink } from "./routes.js";
import { pageOf, sorted } from "./tables.js";

const PAGE = 100;

/** @param {number} leased @param {number} used @param {number} all @param {(value: number) => string} written */
function useOf(leased, used, all, written) {
  return box(
    "use",
    `${written(leased)} of ${written(all)} allocated`,
    track(0, leased / (all || 1)),
    `${written(used)} in use`,
    track(0, used / (all || 1), "succeeded"),
  );
}

/** @param {ClusterNode["devices"][0]} device */
function deviceOf({ kind, id, leased, use }) {
  const busy = use?.busy == null ? "" : `${percent(use.busy)} busy, `;
  return box(
    "device",
    badge(leased ? "running" : "free", `${kind} ${id}: ${leased ? "allocated" : "free"}`),
    use && muted(` ${busy}${bytes(use.memory_used)} of ${bytes(use.memory)}`),
  );
}

/** @param {ClusterNode["runs"][0]} holding */
function holdingOf({ id, cpus, devices }) {
  const held = `${number(cpus)} CPU${cpus === 1 ? "" : "s"}${devices.length ? `, device ${devices.join(" and ")}` : ""}`;
  return box("", h("a", { href: runLink(id) }, id), muted(` ${held}`));
}

/** @type {Column<ClusterNode>[]} */
const NODE_COLUMNS = [
  {
    title: "Node",
    cell: ({ name, host, labels, draining, set_aside: aside }) => [
      box(
        "",
        h("strong", {}, `${name} `),
        draining && badge("queued", "draining"),
        aside && badge("failed", "set aside"),
      ),
      aside && box("bad prose", aside),
      muted([host, ...Object.entries(labels).map((pair) => pair.join("="))].join(" ")),
    ],
  },
  { title: "Runs", cell: ({ runs }) => runs.map(holdingOf) },
  {
    title: "CPUs",
    cell: (node) => useOf(node.cpus_leased, node.cpus_used, node.cpus, (value) => number(value, 3)),
  },
  {
    title: "Memory",
    cell: (node) => useOf(node.memory_leased, node.memory_used, node.memory, bytes),
  },
  { title: "Devices", cell: ({ devices }) => devices.map(deviceOf) },
];

/** @type {Column<BriefRun>[]} */
const QUEUE_COLUMNS = [
  { title: "Run", cell: (run) => h("a", { href: runLink(keyOf(run)) }, run.id) },
  { title: "Status", cell: (run) => badge(run.status) },
  { title: "Priority", kind: "number", cell: (run) => number(run.priority) },
  { title: "Why it waits", kind: "prose", cell: (run) => run.waiting },
  { title: "Age", kind: "number", cell: (run) => timeTaken(run, run) },
];

/** @returns {View} */
export function clusterView() {
  const element = box("stack");
  return {
    element,
    async refresh(query) {
      /** @type {[{nodes: ClusterNode[]}, {runs: BriefRun[]}]} */
      const [{ nodes }, { runs }] = await Promise.all([ask("nodes"), ask("runs", { brief: 1 })]);
      const waiting = runs.filter((run) => run.status === "queued" || run.waiting).reverse();
      const queue = pageOf(
        sorted(waiting, (run) => run.priority, -1),
        query,
        "queue",
        PAGE,
      );
      const listed = pageOf(
        sorted(nodes, (node) => Number(!node.set_aside), 1),
        query,
        "page",
        PAGE,
      );
      const devices = nodes.flatMap((node) => node.devices);
      const aside = nodes.filter((node) => node.set_aside).length;
      /** @param {"cpus" | "cpus_leased" | "cpus_used"} key */
      const total = (key) =>
        number(
          nodes.reduce((sum, node) => sum + node[key], 0),
          3,
        );
      update(
        element,
        h("h1", {}, "Cluster"),
        figures({
          Nodes: number(nodes.length),
          "Set aside": aside > 0 && number(aside),
          "CPUs allocated": `${total("cpus_leased")} of ${total("cpus")}`,
          "CPUs in use": total("cpus_used"),
          "Devices allocated":
            devices.length > 0 &&
            `${devices.filter((device) => device.leased).length} of ${devices.length}`,
          Running: number(runs.filter((run) => run.status === "running").length),
          Waiting: number(waiting.length),
        }),
        card("Queue", table(QUEUE_COLUMNS, queue.rows, "Nothing is waiting."), queue.pager),
        card(
          "Nodes",
          table(NODE_COLUMNS, listed.rows, "No node has joined. Runs on local pools need none."),
          listed.pager,
        ),
      );
    },
  };
}
