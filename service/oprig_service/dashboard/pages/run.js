// A run: its cases by target, failures first.

import { get, post } from "../api.js";
import { h } from "../dom.js";
import { describeMove } from "../figures.js";
import { ago, between, count, plain, sentence, underWay, whole } from "../format.js";
import { front } from "../front.js";
import { changed, to } from "../links.js";
import {
  counts, evidence, isFinished, jobBadge, kindOf, knownFault, onCpu, progress, runBadge,
} from "../verdicts.js";
import {
  button, choiceFilter, empty, heading, labels, pager, prose, table, tabs, targetHeading, textFilter, time,
} from "../widgets.js";

const PAGE = 100;
// For each kind of change: the words on its tab, and on a cell.
const CHANGES = {
  new_failure: ["New failures", "new"],
  new_error: ["New errors", "new"],
  growth: ["Grown"],
  still_failing: ["Failed before", "not new"],
  repeated_error: ["Still no verdict", "not new"],
  no_longer_checked: ["No longer checked", "checks less"],
  newly_wrong: ["Newly wrong", "newly wrong"],
  no_verdict: ["No verdict on one side"],
  mended: ["Fixed", "fixed"],
  partly_mended: ["Partly fixed", "partly fixed"],
  to_the_cpu: ["To the CPU"],
  off_the_cpu: ["Off the CPU"],
  cycles: ["Other cycles"],
  memory: ["Other memory"],
  accuracy: ["Other accuracy"],
};
const BASELINES = {
  rerun: () => "the run that it repeats",
  build: () => "its build's baseline",
  main: ({ labels: { branch } }) => `the last run of ${branch}`,
  previous: () => "the run before it",
};

export default (visit) => ({
  load() {
    const { base, show, search, offset } = visit.query;
    return get(`views/runs/${visit.id}`, { base, show, search, offset, limit: PAGE });
  },
  settled: ({ run }) => isFinished(run),
  partial: ({ changes }) => changes.unweighed > 0,
  title: ({ run }) => run.name ?? run.id,
  view: (grid) => [
    top(visit, grid),
    summary(visit, grid),
    grid.candidates && front(grid.candidates),
    h("div.filters.spread",
      tabs("show", visit.query.show ?? "all", views(grid)),
      textFilter(visit, "search", h("span.unseen", "Find a case"), "Find a case")),
    grid.rows.length ? cases(grid) : nothing(),
    pages(Number(visit.query.offset ?? 0), grid),
  ],
});

function top(visit, { run, troubled, candidates }) {
  const cancel = visit.action(async () => {
    if (confirm("Cancel the jobs that have not finished?")) await post(`runs/${run.id}/cancel`);
  });
  const again = visit.action(async () => {
    location.hash = to.run((await post(`views/runs/${run.id}/again`)).id);
  });
  const took = run.finished_at && `, took ${between(run.created_at, run.finished_at)}`;
  return heading(
    [run.name ?? run.id, " ", runBadge(run)],
    [h("span", `${count(run.total, "job")}, sent `, time(run.created_at), took), labels(run.labels)],
    troubled > 0 && !candidates && button("Run the failures again", again),
    !isFinished(run) && button("Cancel", cancel));
}

function summary(visit, grid) {
  const { run, remarks } = grid;
  const choices = [
    ...(grid.toolchains.length > 1 ? grid.toolchains : []).map((name) =>
      [`toolchain:${name}`, `This run on the toolchain ${name}`]),
    ...grid.baselines.map((other) => [other.id, describe(other)]),
  ];
  return h("section.card.summary",
    h("div", progress(run), counts(run),
      run.progress && h("p", underWay(run.progress)),
      run.waiting && h("p", "Waiting: ", prose(run.waiting), ". ", h("a", { href: to.workers() }, "Workers"))),
    grid.candidates ? h("div", h("p.quiet", "A tuning run tries settings, so some of its jobs are meant to fail.")) : h("div",
      remarks.map((remark) => h("p.problem", prose(remark))),
      grid.against === "none"
        ? h("p.quiet", choices.length ? "Choose a baseline to see what is new." : "No earlier run.")
        : comparison(grid),
      grid.changes.unweighed && h("p.quiet", `Still comparing the figures of ${count(grid.changes.unweighed, "job")}…`),
      h("div.filters.baselines",
        choices.length > 0 && choiceFilter(visit, "base", h("span.unseen", "Baseline"),
          [["none", "No baseline"], ...choices], grid.against),
        textFilter(visit, "find", h("span.unseen", "Find another run"), "Find another run")),
      found(visit)));
}

/** A count of new failures says little while jobs are missing from it. */
function comparison(grid) {
  const { run, run: { total, states: { cancelled, done } }, changes } = grid;
  const against = [isFinished(run) && !changes.unweighed ? " against " : " so far against ", baselineName(grid)];
  if (!cancelled) return h("p", h("strong", headline(grid)), against);
  return h("p",
    h("strong", `${whole(cancelled)} of ${count(total, "job")} ${cancelled === 1 ? "was" : "were"} cancelled, and not compared.`),
    done > 0 && [` Of the rest: ${headline(grid)}`, against, "."]);
}

function found(visit) {
  const words = visit.query.find?.trim();
  if (!words) return null;
  const { value: runs, error } = visit.extra(`find ${words}`, () => get(`views/runs/${visit.id}/baselines`, { words }));
  if (!runs?.length) return h("p.quiet", error?.message ?? (runs ? "No other run has that in its name, labels or id." : "Searching…"));
  return h("ul.found", runs.map((other) =>
    h("li", h("a", { href: changed({ base: other.id, find: null, offset: null }) }, describe(other)))));
}

const headline = ({ changes, base }) => [
  base ? count(changes.new_failure ?? 0, "new failure") : `${whole(changes.newly_wrong ?? 0)} newly wrong`,
  changes.no_verdict && `${whole(changes.no_verdict)} without a verdict`,
  changes.growth && `${count(changes.growth, "regression")} by growth`,
  changes.new_error && count(changes.new_error, "new error"),
  changes.repeated_error && `${whole(changes.repeated_error)} still without a verdict`,
  changes.no_longer_checked && `${whole(changes.no_longer_checked)} no longer checked`,
  `${whole(changes.mended ?? 0)} fixed`,
].filter(Boolean).join(", ");

const baselineName = ({ against, base }) =>
  base
    ? h("a", { href: to.run(base.id) }, BASELINES[base.why]?.(base) ?? "the baseline")
    : ["the toolchain ", h("code", against.replace("toolchain:", ""))];

function describe(run) {
  const { id, name, why, state, labels: { branch, commit }, created_at: sent } = run;
  const words = [name ?? id, branch, commit?.slice(0, 10), ago(sent), state !== "done" && state].filter(Boolean).join(" · ");
  return why ? `${sentence(BASELINES[why](run))}: ${words}` : words;
}

function views({ changes, troubled }) {
  const tab = (value, words, jobs) => [value, [words, " ", h("span.quiet", whole(jobs))]];
  return [
    ["all", "All"],
    tab("failures", "Failures and errors", troubled),
    ...Object.entries(CHANGES)
      .filter(([change]) => changes[change])
      .map(([change, [words]]) => tab(change, words, changes[change])),
  ];
}

function cases({ run, columns, rows, toolchains }) {
  const headings = () => columns.map((column) => targetHeading(column, toolchains.length > 1));
  const line = ({ name, cells }) => {
    const why = cells.find((cell) => cell?.failed) ?? cells.find((c) => c?.job.verdict === "error");
    const [titles, several] = [headings(), cells.filter(Boolean).length > 1];
    return h("tr", { "data-key": cells.find(Boolean).job.id },
      h("th", { scope: "row" },
        several ? h("a.case", { href: to.model(name, { run: run.id }), title: "Side by side" }, name) : name,
        why && h("small.why", prose(why.job.message))),
      cells.map((cell, n) => h("td", cell && link(cell, titles[n]))));
  };
  return h("div.card.flush", table(["Case", ...headings()], rows.map(line), "grid stacks"));
}

function link({ job, topics, moved, in_baseline: known }, title) {
  const change = topics.find((topic) => CHANGES[topic]?.[1]);
  const words = change && (known ? CHANGES[change][1] : "new case");
  const grown = topics.includes("growth");
  const kind = [kindOf(job), grown && "grown"].filter(Boolean).join(" ");
  return h("a.cell", { href: to.job(job.id), class: kind, title: plain(job.message) },
    h("span.column", title),
    h("span.line", jobBadge(job), words && h("span.tag", { class: change }, words)),
    h("small", evidence(job)),
    moved.map((one) => h("small.moved", { class: grown && "growth" }, describeMove(one))),
    onCpu(job),
    knownFault(job));
}

function nothing() {
  const href = changed({ show: null, search: null, offset: null });
  return empty("No case matches", h("a.button", { href }, "Show all cases"));
}

function pages(offset, { rows, matching }) {
  const end = offset + rows.length;
  return matching > PAGE && pager(
    `Cases ${whole(offset + 1)} to ${whole(end)} of ${whole(matching)}`,
    offset > 0 && ["Previous", { offset: Math.max(0, offset - PAGE) }],
    end < matching && ["Next", { offset: end }]);
}
