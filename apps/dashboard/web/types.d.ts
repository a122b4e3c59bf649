// The API's shapes, as far as the page uses them. docs/dashboard.md has the routes.

declare const Chart: typeof import("chart.js").Chart;

type Content = Node | string | null | undefined | false;
type Params = Record<string, string | string[] | number | null | undefined>;

interface View {
  element: HTMLElement;
  /** `returned`: the server was away at the refresh before. */
  refresh(query: URLSearchParams, returned: boolean): Promise<void>;
}

/** What one kind of run shows. */
interface Panel {
  element: HTMLElement;
  show(run: Run, query: URLSearchParams): Promise<void>;
}

interface Column<Row> {
  title: Content;
  cell(row: Row): Content | Content[];
  kind?: "number" | "prose" | "rest";
  /** A column with these two can be sorted by. The key is what the address calls it. */
  key?: string;
  of?(row: Row): unknown;
  sort?: "ascending" | "descending";
}

interface Times {
  submitted: number;
  ended: number | null;
  earlier_seconds: number;
}

interface BriefRun extends Times {
  id: string;
  key?: string;
  priority: number;
  kind: string;
  status: string;
  summary: string;
  waiting: string | null;
}

interface TableRun extends BriefRun {
  results: Record<string, number>;
  settings: Record<string, unknown>;
}

interface Run {
  id: string;
  key?: string;
  status: string;
  error: string | null;
  waiting: string | null;
  record: Times;
  train?: Training;
  job?: Job;
  tune?: Search;
  actor?: {
    result: unknown;
    alive: number;
    restarts: number;
    objects: number;
    object_bytes: number;
  };
  evaluate?: { reward: number | null; report: Record<string, number | null> };
}

interface Training {
  generations: number;
  evaluations: number;
  steps: number;
  failed_evaluations: number;
  best: { generations: number; reward: number | null } | null;
  report: Record<string, number | null>;
  stopped_by: string | null;
  reward: number | null;
  validation: { reward: number | null } | null;
  workers: { name: string; evaluations: number }[];
}

interface Job {
  restarts: number;
  recorded?: Record<string, number | null>;
  stage?: string;
  step?: number | null;
  goodput?: number | null;
  seconds_lost?: number;
  checkpoint?: { step: number } | null;
  nodes?: { name: string; first_rank: number; ranks: number }[];
  quarantined?: Record<string, string>;
  attempts?: Attempt[];
}

interface Attempt {
  attempt: number;
  nodes: unknown[];
  started: number;
  ended: number | null;
  step: number | null;
  reason: string | null;
  action: string | null;
  rank: number | null;
  message: string | null;
  seconds_lost: number;
}

interface Search {
  trials: Trial[];
  best: Trial | null;
  metrics?: { name: string; goal: string }[];
  pareto?: Trial[];
  budget?: { name: string };
  schedule?: (Stage & { trial: number; params: Record<string, unknown> })[];
  run_best?: { value: number | null };
}

interface Stage {
  budget: number;
  value: number;
}

interface Trial {
  id: number;
  params: Record<string, unknown>;
  status: string;
  value: number | null;
  values?: Record<string, number>;
  spread?: number;
  spreads?: Record<string, number>;
  repeats?: { id: number; value: number | null }[];
  recorded?: Record<string, number>;
  budget?: number;
  stages?: Stage[];
  parent?: number | null;
  outside?: boolean;
  seconds?: number;
  error?: string;
}

interface Actor {
  id: string;
  parent: string | null;
  name: string | null;
  type: string;
  language: string;
  node: string | null;
  pid: number | null;
  state: string;
  restarts: number;
  queued: number;
  end: string | null;
}

interface FunctionActivity {
  name: string;
  waiting: number;
  queued: number;
  running: number;
  succeeded: number;
  failed: number;
  cancelled: number;
  tries: number;
  seconds: number;
  errors: { text: string; count: number }[];
}

interface Activity {
  actors: Actor[];
  actors_left_out: number;
  functions: FunctionActivity[];
  began: number | null;
  /** Each span has its function's index, its start, its end, its tries and its failures. */
  lanes: { node: string; pid: number; spans: [number, number, number | null, number, number][] }[];
  object_use: { seconds: number; objects: number; bytes: number }[];
}

interface Series extends Points {
  name: string;
  trial: number | string | null;
  /** The stretches that training has gone back over, as after a restart. */
  abandoned?: Points[];
  /** When a job last reported it, in seconds since 1970. */
  reported?: number;
  times_gone_back?: number;
}

interface Points {
  steps: number[];
  values: (number | null)[];
  times?: number[];
  means?: (number | null)[];
  not_finite?: string;
}

/** With each point's place along the chosen axis. */
interface Placed extends Series {
  xs: number[];
  earlier?: Line[];
  stride?: number;
}

interface ClusterNode {
  name: string;
  host: string;
  cpus: number;
  cpus_leased: number;
  memory: number;
  memory_leased: number;
  cpus_used: number;
  memory_used: number;
  runs: { id: string; cpus: number; devices: string[] }[];
  set_aside: string | null;
  devices: {
    kind: string;
    id: string;
    leased: boolean;
    use?: { busy: number | null; memory: number; memory_used: number };
  }[];
  labels: Record<string, string>;
  draining: boolean;
}

interface LogEntry {
  trial: number | string;
  attempt: number;
  rank: number;
  size: number;
}

interface LogPage {
  before?: string;
  text: string;
  offset: number;
  end: number;
  size: number;
}

interface Matches {
  matches: { offset: number; text: string }[];
  /** In a report: how many bytes of the log's start it lacks. */
  unsearched?: number;
  end: number;
  size: number;
}

/** What `troupe report` puts in the page. */
interface ReportData {
  written: number;
  runs: CarriedRun[];
}

interface CarriedRun {
  "": Run;
  results: unknown;
  activity: Activity;
  metrics: { series: Series[] };
  curves?: { series: Series[] };
  settings: unknown;
  importance: unknown;
  logs: (LogEntry & { page: LogPage })[];
}

interface Line {
  label?: string;
  xs: number[];
  values: (number | null)[];
  /** As in Series. */
  means?: (number | null)[];
  not_finite?: string;
  times_gone_back?: number;
  /** The attempt that last reported it, unless that is the job's latest. */
  past_attempt?: number;
  /** The stretches that were abandoned. */
  earlier?: Line[];
  /** For smoothing: each point's step, and the usual distance between two when nothing is zoomed. */
  steps?: number[];
  stride?: number;
  /** What each point is called, in place of the label. */
  notes?: string[];
  /** An index into the theme's colours, or -1 for grey. */
  color?: number;
  faint?: boolean;
  /** Only a line without one is smoothed. A band fills the space down to the line before it, which is its floor. */
  style?: "abandoned" | "dots" | "marked" | "path" | "steps" | "floor" | "band";
}

interface PlotOptions {
  /** It is zoomed alone, and not with the other charts of its view. */
  ownAxis?: boolean;
  /** Its axis need not begin at zero. */
  scatter?: boolean;
}
