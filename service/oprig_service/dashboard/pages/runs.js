// Runs, the newest first.

import { get, server } from "../api.js";
import { h } from "../dom.js";
import { isFiltered, listFilters, listQuery } from "../filters.js";
import { between } from "../format.js";
import { to } from "../links.js";
import { counts, progress, runBadge } from "../verdicts.js";
import { code, cursorPager, empty, heading, labels, prose, runLink, time } from "../widgets.js";

const CHOICES = [
  ["fail", "With a failure"],
  ["error", "With an error"],
  ["xpass", "With an xpass"],
  ["xfail", "With an xfail"],
  ["pass", "All passed"],
];

export default (visit) => ({
  load: () => get("views/runs", listQuery(visit.query)),
  title: () => "Runs",
  view: ({ runs, next_cursor: next }) => [
    heading("Runs", "Each suite that was sent to this service, the newest first."),
    listFilters(visit, CHOICES),
    runs.length ? h("ul.card.list", runs.map(item)) : nothing(visit.query),
    cursorPager(visit, next),
  ],
});

const item = (run) =>
  h("li", { "data-key": run.id },
    h("div", runBadge(run)),
    h("div", h("div.name", runLink(run)), labels(run.labels)),
    h("div", progress(run), counts(run), run.waiting && h("small", "Waiting: ", prose(run.waiting))),
    h("div.when", time(run.created_at),
      run.finished_at && h("small", `took ${between(run.created_at, run.finished_at)}`)));

function nothing(query) {
  if (isFiltered(query)) {
    return empty("No run matches", h("a.button", { href: to.runs() }, "Clear the filters"));
  }
  return empty("No runs yet",
    h("p", "Send a suite, and its results appear here as they arrive."),
    code(`oprig run examples/first.yaml --server ${server}`),
    h("p", "Jobs that were sent alone are under ", h("a", { href: to.jobs() }, "Jobs"), "."),
    h("a.button.primary", { href: to.form() }, "Try a job"));
}
