// One case across the runs of a branch.

import { Refused, get } from "../api.js";
import { box, chart, cross, dot, figure, ticks } from "../chart.js";
import { h, svg } from "../dom.js";
import { count, error, whole } from "../format.js";
import { to } from "../links.js";
import { ESTIMATES, executedBy, jobBadge, onCpu, outcome } from "../verdicts.js";
import {
  branchFilter, cursorPager, empty, heading, labels, otherJobs, runLink, stackingTable, time,
} from "../widgets.js";

const PAGE = 100;
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 4 });

export default (visit) => ({
  async load() {
    const { name, target, scheme, toolchain, branch, repository, job, cursor } = visit.query;
    if (!(name && target && scheme)) {
      throw new Refused(404, { detail: "A case needs a name, a target and a scheme." });
    }
    return get("views/case", { name, target, scheme, toolchain, branch, repository, job, cursor, limit: PAGE });
  },
  title: () => `${visit.query.name} over time`,
  view({ jobs, next_cursor: next, namesakes, ...branches }) {
    const { name, target, scheme, toolchain } = visit.query;
    const history = withToolchainChanges(jobs.toReversed());
    const headings = ["Verdict", "Sent", "Run", "Executed", "Largest error", "Cycles", "Toolchain"];
    return [
      heading([name, " ", h("span.quiet", "on ", [target, scheme, toolchain].filter(Boolean).join(", "))],
        `${count(jobs.length, "job")} of this case, in the order of their commits. Trials are left out.`,
        h("a.button", { href: to.model(name, { branch: branches.branch, job: jobs[0]?.id }) }, "Side by side")),
      h("div.filters", branchFilter(visit, branches)),
      otherJobs("Other jobs have this name too, and each has a history of its own:", namesakes),
      jobs.length
        ? [
          trends(history),
          h("div.card.flush", stackingTable(headings, history.toReversed().map(line), "roomy")),
          jobs.some((job) => job.cycles?.source === "estimated") && h("p.footnote", ESTIMATES),
        ]
        : empty("No job has run this case on this branch", h("a.button", { href: to.form() }, "Try a job")),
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

const line = (job) => [job.id,
  h("a.bare", { href: to.job(job.id) }, jobBadge(job)),
  time(job.created_at),
  job.run ? [runLink(job.run), " ", labels(job.run.labels)] : labels(job.labels, to.jobs),
  [executedBy(job), onCpu(job)],
  error(job),
  job.cycles ? [whole(job.cycles.value), " ", h("span.tag", job.cycles.source)] : "–",
  job.changes.map((change) => h("div.change", change))];

function trends(history) {
  const cycles = (source) => (job) => job.cycles?.source === source ? job.cycles.value : null;
  const figures = [
    trend("Largest error", history, (job) => job.max_abs_error),
    ["estimated", "measured"].map((source) =>
      history.some(cycles(source)) && trend(`Cycles, ${source}`, history, cycles(source), compact.format)),
  ].flat().filter(Boolean);
  return figures.length > 0 && h("section.card", h("div.plots.wide", figures));
}

function trend(title, history, valueOf, label) {
  const all = history.map((job, n) => ({ job, n, value: valueOf(job) }));
  const points = all.filter(({ value }) => typeof value === "number");
  // A job that did not compile has no figure, and is the one that must not be missed.
  const unmeasured = all.filter(({ job, value }) => job.cause && typeof value !== "number");
  if (!points.length && !unmeasured.length) return null;
  const top = Math.max(0, ...points.map(({ value }) => value)) || 1;
  const [lane, range] = [1.2 * top, [0, (unmeasured.length ? 1.3 : 1.05) * top]];
  const across = { range: [-0.5, history.length - 0.5], ticks: [], title: "older → newer" };
  const up = { range, label, ticks: points.length ? ticks(0, top) : [], title: "" };
  function mark({ job, value }, x, y) {
    const kind = job.verdict === "error" ? "error" : "beyond";
    return svg("a", { href: to.job(job.id), tabindex: -1 },
      svg("title", `${outcome(job)}: ${value ?? "no figure"}`),
      job.cause
        ? svg("path.crosses.large", { class: kind, d: cross(x, y, 4) })
        : svg("path.dots.large.within", { d: dot(x, y) }));
  }
  const plot = chart(`${title}, by job`, across, up, (x, y) => [
    unmeasured.length > 0 && [
      svg("path.ground", { d: box(x(across.range[0]), y(range[1]), x(across.range[1]), y(1.1 * top)) }),
      svg("text.beside", { x: x(across.range[0]) - 6, y: y(lane) + 4 }, "none"),
    ],
    history.map(({ changes }, n) => changes.length > 0 &&
      svg("path.marker", { d: `M${x(n - 0.5)} ${y(0)}V${y(range[1])}` },
        svg("title", changes.join(", ")))),
    points.length > 0 &&
      svg("path.trend", { d: `M${points.map(({ n, value }) => `${x(n)} ${y(value)}`).join("L")}` }),
    points.map((point) => mark(point, x(point.n), y(point.value))),
    unmeasured.map((point) => mark(point, x(point.n), y(lane))),
  ], [540, 220]);
  return figure(title, plot, [
    "A cross is a failure",
    unmeasured.length > 0 && ", and those in the top band left no figure",
    ". A dashed line is a change of toolchain.",
  ]);
}
