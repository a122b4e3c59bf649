import { ask } from "./api.js";
import { badge, box, card, figures, h, table, track, update } from "./dom.js";
import { bytes, number, timeTaken } from "./format.js";
import { runLink } from "./routes.js";

/** @param {number} used @param {number} all @param {(value: number) => string} [written] */
function use(used, all, written = number) {
  return [`${written(used)} of ${written(all)}`, track(0, used / (all || 1))];
}

/** @type {Column<ClusterNode>[]} */
const NODE_COLUMNS = [
  {
    title: "Node",
    cell: (node) => [`${node.name} `, node.draining && badge("queued", "draining")],
  },
  { title: "Host", cell: (node) => node.host },
  { title: "CPUs leased", cell: (node) => use(node.cpus_leased, node.cpus) },
  { title: "Memory leased", cell: (node) => use(node.memory_leased, node.memory, bytes) },
  {
    title: "Devices",
    kind: "prose",
    cell: ({ devices }) =>
      box(
        "row",
        devices.map(({ kind, id, leased }) =>
          badge(leased ? "running" : "free", `${kind} ${id}: ${leased ? "leased" : "free"}`),
        ),
      ),
  },
  {
    title: "Labels",
    cell: ({ labels }) =>
      Object.entries(labels)
        .map((pair) => pair.join("="))
        .join(" "),
  },
];

/** @type {Column<BriefRun>[]} */
const QUEUE_COLUMNS = [
  { title: "Run", cell: ({ id }) => h("a", { href: runLink(id) }, id) },
  { title: "Status", cell: (run) => badge(run.status) },
  { title: "Why it waits", kind: "prose", cell: (run) => run.waiting },
  { title: "Age", kind: "number", cell: (run) => timeTaken(run, run) },
];

/** @returns {View} */
export function clusterView() {
  const element = box("stack");
  return {
    element,
    async refresh() {
      /** @type {[{nodes: ClusterNode[]}, {runs: BriefRun[]}]} */
      const [{ nodes }, { runs }] = await Promise.all([ask("nodes"), ask("runs", { brief: 1 })]);
      const queue = runs.filter((run) => run.status === "queued" || run.waiting).reverse();
      const devices = nodes.flatMap((node) => node.devices);
      /** @param {"cpus" | "cpus_leased"} key */
      const total = (key) => number(nodes.reduce((sum, node) => sum + node[key], 0));
      update(
        element,
        h("h1", {}, "Cluster"),
        figures({
          Nodes: number(nodes.length),
          "CPUs leased": `${total("cpus_leased")} of ${total("cpus")}`,
          "Devices leased": `${devices.filter((device) => device.leased).length} of ${devices.length}`,
          Running: number(runs.filter((run) => run.status === "running").length),
          Waiting: number(queue.length),
        }),
        card("Queue", table(QUEUE_COLUMNS, queue, "Nothing is waiting.")),
        card(
          "Nodes",
          table(NODE_COLUMNS, nodes, "No node has joined. Runs on local pools need none."),
        ),
      );
    },
  };
}
