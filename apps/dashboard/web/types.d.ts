// The API's shapes, as far as the page uses them. docs/dashboard.md has the routes.

declare const Chart: typeof import("chart.js").Chart;

type Content = Node | string | null | undefined | false;
type Params = Record<string, string | number | null | undefined>;

interface View {
  element: HTMLElement;
  refresh(query: URLSearchParams): Promise<void>;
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
  sort?: "ascending" | "descending";
}

interface BriefRun {
  id: string;
  kind: string;
  status: string;
  summary: string;
  waiting: string | null;
  submitted: number;
  ended: number | null;
}

interface Run {
  id: string;
  status: string;
  error: string | null;
  waiting: string | null;
  record: { submitted: number; ended: number | null };
  train?: Training;
  job?: Job;
  tune?: Search;
  actor?: unknown;
  evaluate?: { reward: number | null };
}

interface Training {
  generations: number;
  evaluations: number;
  failed_evaluations: number;
  reward: number | null;
  validation: { reward: number | null } | null;
  workers: { name: string; evaluations: number }[];
}

interface Job {
  restarts: number;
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
}

interface Trial {
  id: number;
  params: Record<string, unknown>;
  status: string;
  value: number | null;
  values?: Record<string, number>;
  seconds?: number;
  error?: string;
}

interface Series {
  name: string;
  trial: number | string | null;
  steps: number[];
  values: (number | null)[];
}

interface ClusterNode {
  name: string;
  host: string;
  cpus: number;
  cpus_leased: number;
  memory: number;
  memory_leased: number;
  devices: { kind: string; id: string; leased: boolean }[];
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
  text: string;
  offset: number;
  end: number;
  size: number;
}

interface Matches {
  matches: { offset: number; text: string }[];
  end: number;
  size: number;
}

/** What `troupe report` puts in the page. */
interface ReportData {
  "": Run;
  written: number;
  metrics: { series: Series[] };
  curves?: { series: Series[] };
  settings: unknown;
  importance: unknown;
  logs: (LogEntry & { page: LogPage })[];
}

interface Line {
  label?: string;
  steps: number[];
  values: (number | null)[];
  /** An index into the theme's colours. */
  color?: number;
  /** A band fills the space down to the line before it, which is its floor. */
  style?: "dots" | "steps" | "floor" | "band";
}
