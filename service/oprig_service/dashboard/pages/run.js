// A run: its cases by target, failures first.

import { get, post } from "../api.js";
import { h } from "../dom.js";
import { ago, between, count, samplesRun, whole } from "../format.js";
import { changed, to } from "../links.js";
import {
  counts, evidence, isFinished, jobBadge, kindOf, onCpu, progress, runBadge,
} from "../verdicts.js";
import {
  choiceFilter, empty, heading, labels, pager, table, tabs, targetHeading, textFilter, time,
} from "../widgets.js";

const PAGE = 100;
// For each change: the words on its tab, and on a cell.
const CHANGES = {
  new_failure: ["New failures", "new"],
  new_error: ["New errors", "new"],
  still_failing: ["Failed before", "not new"],
  repeated_error: ["Still no verdict", "not new"],
  mended: ["Mended", "mended"],
};

export default (visit) => ({
  load() {
    const { base, show, search, offset } = visit.query;
    return get(`views/runs/${visit.id}`, { base, show, search, offset, limit: PAGE });
  },
  settled: ({ run }) => isFinished(run),
  title: ({ run }) => run.name ?? run.id,
  view: (grid) => [
    top(visit, grid),
    summary(visit, grid),
    h("div.filters.spread",
      tabs("show", visit.query.show ?? "all", views(grid)),
      textFilter(visit, "search", h("span.unseen", "Find a case"), "Find a case")),
    grid.rows.length ? cases(grid) : nothing(),
    pages(Number(visit.query.offset ?? 0), grid),
  ],
});

function top(visit, { run, troubled }) {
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
    troubled > 0 &&
      h("button.button", { "data-key": "again", onclick: again }, "Run the failures again"),
    !isFinished(run) && h("button.button", { "data-key": "cancel", onclick: cancel }, "Cancel"));
}

function summary(visit, { run, base, baselines, changes }) {
  const offered = base && !baselines.some(({ id }) => id === base.id) ? [base] : [];
  const choices = [...offered, ...baselines].map((other) => [other.id, describe(other)]);
  const fresh = [
    count(changes.new_failure ?? 0, "new failure"),
    changes.new_error && count(changes.new_error, "new error"),
    changes.repeated_error && `${whole(changes.repeated_error)} still without a verdict`,
    `${whole(changes.mended ?? 0)} mended`,
  ].filter(Boolean).join(", ");
  return h("section.card.summary",
    h("div", progress(run), counts(run),
      run.progress && h("p", samplesRun(run.progress)),
      run.waiting && h("p", `Waiting: ${run.waiting}. `, h("a", { href: to.workers() }, "Workers"))),
    h("div",
      base
        ? h("p", h("strong", fresh), isFinished(run) ? " against " : " so far against ",
          h("a", { href: to.run(base.id) }, "the baseline"))
        : h("p.quiet", choices.length ? "Choose a baseline to see what is new." : "No earlier run."),
      choices.length > 0 && choiceFilter(visit, "base", h("span.unseen", "Baseline"),
        [["none", "No baseline"], ...choices], base?.id ?? "none")));
}

const describe = ({ id, name, labels: { branch, commit }, created_at: sent }) =>
  [name ?? id, branch, commit?.slice(0, 10), ago(sent)].filter(Boolean).join(" · ");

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

function cases({ columns, rows }) {
  const line = ({ name, cells }) => {
    const why = cells.find((cell) => cell?.failed) ?? cells.find((c) => c?.job.verdict === "error");
    return h("tr", { "data-key": cells.find(Boolean).job.id },
      h("th", { scope: "row" }, name, why && h("small.why", why.job.message)),
      cells.map((cell, n) => h("td", cell && link(cell, columns[n]))));
  };
  return h("div.card.flush",
    table(["Case", ...columns.map(targetHeading)], rows.map(line), "grid stacks"));
}

function link({ job, change, in_baseline: known }, column) {
  const words = change && (known ? CHANGES[change][1] : "new case");
  return h("a.cell", { href: to.job(job.id), class: kindOf(job), title: job.message },
    h("span.column", targetHeading(column)),
    h("span.line", jobBadge(job), words && h("span.tag", { class: change }, words)),
    h("small", evidence(job)),
    onCpu(job));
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
