// What src/page/data.rs writes into the page.

type Row = Record<string, unknown>;

interface Frame { function: string; file?: string; line?: number; kernel?: boolean; guessed?: boolean }
interface Link { comm: string; tid?: number; command?: string; summary: string; stack: Frame[] }
interface Cause {
  ns: number;
  kind: string;
  idle?: boolean;
  summary: string;
  via: string[];
  chain: Link[];
  by?: string;
  by_tid?: number;
  by_stack?: Frame[];
  hottest?: { function: string; ns: number }[];
}
interface Stall {
  ns: number;
  start_ns: number;
  comm: string;
  tid: number;
  causes: Cause[];
  irqs_off: { summary: string }[];
}
interface Waiter { comm: string; tid: number; pid?: number; command?: string; remarks?: string[]; stack: Frame[] }
interface Holder extends Waiter { summary: string }
interface Blocked extends Waiter {
  ns: number;
  throughout: boolean;
  idle?: boolean;
  unrelated?: boolean;
  deadlock?: string;
  on?: { kind: string; name: string };
  holders?: { tid: number }[];
  holder_chain?: { tid: number; summary: string }[];
}
interface WhyReport {
  subject: number;
  deadlocks?: Holder[][];
  holding?: Holder[];
  summary: string;
  total_ns: number;
  causes: Cause[];
  stall_count: number;
  stall_min_ns: number;
  stalls: Stall[];
  threads: Row[];
  still_blocked: Blocked[];
}
interface ServedRequest extends Stall { peer: string; port: number; first?: boolean }
interface RequestsReport {
  slow: { count: number; mean_ns: number };
  typical: { count: number; mean_ns: number };
  causes: (Cause & { slow_ns: number; typical_ns: number })[];
  worst: ServedRequest[];
  histogram: { from_ns: number; to_ns: number; count: number; longest?: ServedRequest }[];
}
interface Bucket { section: string; title: string; from_ns: number; to_ns: number; count: number }

interface FlameData {
  title: string;
  is_time: boolean;
  names: string[];
  nodes: [parent: number, name: number, ofWaker: number, value: number][];
}

interface TimelineData {
  origin: number;
  length: number;
  is_cut: boolean;
  labels: { name: string; tone: string; frames: string[] }[];
  tracks: { name: string; tid: number | null; slices: number[]; path: number[] }[];
  arrows: number[];
}

interface PageData {
  report: Row & { kind: string; lost: number; notes: string[] };
  text: string;
  footer: string;
  flame: FlameData | null;
  timeline: TimelineData | null;
}
