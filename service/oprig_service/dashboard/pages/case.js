// One case across runs.

import { Refused, get } from "../api.js";
import { chart, cross, dot, figure, padded } from "../chart.js";
import { h, svg } from "../dom.js";
import { count, error, whole } from "../format.js";
import { to } from "../links.js";
import { ESTIMATES, executedBy, jobBadge, onCpu, outcome } from "../verdicts.js";
import { cursorPager, empty, heading, labels, row, runLink, table, time } from "../widgets.js";

const PAGE = 100;
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 4 });

export default (visit) => ({
  async load() {
    const { name, target, scheme, cursor } = visit.query;
    if (!(name && target && scheme)) {
      throw new Refused(404, { detail: "A case needs a name, a target and a scheme." });
    }
    return get("views/jobs", { name, target, scheme, cursor, limit: PAGE });
  },
  title: () => `${visit.query.name} over time`,
  view({ jobs, next_cursor: next }) {
    const { name, target, scheme } = visit.query;
    const history = withToolchainChanges(jobs.toReversed());
    const headings = ["Verdict", "Sent", "Run", "Executed", "Largest error", "Cycles", "Toolchain"];
    return [
      heading([name, " ", h("span.quiet", `on ${target}, ${scheme}`)],
        `${count(jobs.length, "job")} with this name, target and scheme.`),
      jobs.length
        ? [
          trends(history),
          h("div.card.flush", table(headings, history.toReversed().map(line), "roomy")),
          jobs.some((job) => job.cycles?.source === "estimated") && h("p.footnote", ESTIMATES),
        ]
        : empty("No job has run this case", h("a.button", { href: to.form() }, "Try a job")),
      cursorPager(visit, next),
    ];
  },
});

function withToolchainChanges(oldestFirst) {
  let last;
  return oldestFirst.map((job) => {
    // A job that no worker finished has no versions, which is no change.
    if (!Object.keys(job.versions ?? {}).length) return { ...job, changes: [] };
    const [before, now] = [last ?? job.versions, job.versions];
    last = now;
    const changes = Object.keys({ ...before, ...now })
      .filter((tool) => before[tool] !== now[tool])
      .map((tool) => `${tool} ${before[tool] ?? "none"} → ${now[tool] ?? "none"}`);
    return { ...job, changes };
  });
}

const line = (job) => row(job.id,
  h("a.bare", { href: to.job(job.id) }, jobBadge(job)),
  time(job.created_at),
  job.run && [runLink(job.run), " ", labels(job.run.labels)],
  [executedBy(job), onCpu(job)],
  error(job),
  job.cycles ? [whole(job.cycles.value), " ", h("span.tag", job.cycles.source)] : "–",
  job.changes.map((change) => h("div.change", change)));

function trends(history) {
  const cycles = (source) => (job) => job.cycles?.source === source ? job.cycles.value : null;
  const figures = [
    trend("Largest error", history, (job) => job.max_abs_error),
    trend("Cycles, estimated", history, cycles("estimated"), compact.format),
    trend("Cycles, measured", history, cycles("measured"), compact.format),
  ].filter(Boolean);
  return figures.length > 0 && h("section.card", h("div.plots.wide", figures));
}

function trend(title, history, valueOf, label) {
  const points = history.map((job, n) => ({ job, n, value: valueOf(job) }))
    .filter(({ value }) => typeof value === "number");
  if (!points.length) return null;
  const across = { range: [-0.5, history.length - 0.5], ticks: [], title: "older → newer" };
  const range = [0, padded(0, Math.max(...points.map(({ value }) => value)) || 1)[1]];
  const mark = ({ job, n, value }, x, y) =>
    svg("a", { href: to.job(job.id), tabindex: -1 }, svg("title", `${outcome(job)}: ${value}`),
      job.cause
        ? svg("path.crosses.large.beyond", { d: cross(x(n), y(value), 4) })
        : svg("path.dots.large.within", { d: dot(x(n), y(value)) }));
  const plot = chart(`${title}, by job`, across, { range, label, title: "" }, (x, y) => [
    history.map(({ changes }, n) => changes.length > 0 &&
      svg("path.marker", { d: `M${x(n - 0.5)} ${y(0)}V${y(range[1])}` },
        svg("title", changes.join(", ")))),
    svg("path.trend", { d: `M${points.map(({ n, value }) => `${x(n)} ${y(value)}`).join("L")}` }),
    points.map((point) => mark(point, x, y)),
  ], [540, 220]);
  return figure(title, plot, "A cross is a failure. A dashed line is a change of toolchain.");
}
