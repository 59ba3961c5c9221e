// Jobs, the newest first. Those that were sent alone belong to no run, and are found here.

import { get } from "../api.js";
import { h } from "../dom.js";
import { isFiltered, listFilters, listQuery } from "../filters.js";
import { to } from "../links.js";
import { VERDICTS, evidence, jobBadge, knownFault, onCpu } from "../verdicts.js";
import { cursorPager, empty, heading, labels, runLink, targetHeading, time } from "../widgets.js";

export default (visit) => ({
  load: () => get("views/jobs", listQuery(visit.query)),
  title: () => "Jobs",
  view: ({ jobs, next_cursor: next }) => [
    heading("Jobs", "Every job, in a run or by itself. A job has its run's labels too."),
    listFilters(visit, VERDICTS.map((verdict) => [verdict, verdict])),
    jobs.length ? h("ul.card.list.jobs", jobs.map(item)) : nothing(visit.query),
    cursorPager(visit, next),
  ],
});

const item = (job) =>
  h("li", { "data-key": job.id },
    h("div", jobBadge(job)),
    h("div", h("div.name", h("a", { href: to.job(job.id) }, job.name)),
      h("small", job.run && ["in ", runLink(job.run), " "], labels(origin(job), to.jobs))),
    h("div", targetHeading(job), h("small", evidence(job)), onCpu(job), knownFault(job)),
    h("div.when", time(job.created_at)));

function origin({ run, labels: own }) {
  const ofRun = Object.entries(run?.labels ?? {}).filter(([name]) => ["branch", "commit"].includes(name));
  return { ...Object.fromEntries(ofRun), ...own };
}

const nothing = (query) =>
  isFiltered(query)
    ? empty("No job matches", h("a.button", { href: to.jobs() }, "Clear the filters"))
    : empty("No jobs yet", h("a.button.primary", { href: to.form() }, "Try a job"));
