// Whether a job's outcome is new for its case, on its branch.

import { h } from "../dom.js";
import { describeMove } from "../figures.js";
import { count } from "../format.js";
import { icon } from "../icons.js";
import { to } from "../links.js";
import { kindOf, outcome } from "../verdicts.js";
import { NO_BRANCH, time } from "../widgets.js";

const link = (job) => h("a", { href: to.job(job.id) }, outcome(job));

export function novelty(job, { past, growth }) {
  const { earlier, on_main: onMain } = past;
  const mark = (other) =>
    h("a", { href: to.job(other.id), class: kindOf(other), "aria-label": outcome(other) },
      icon(kindOf(other)));
  return h("div", h("h3", "Is it new?"),
    h("p", answer(job, past), onMain && [" On the main branch it was ", link(onMain), ", ", time(onMain.created_at), "."]),
    growth.length > 0 && h("p.growth", "Against its run's baseline: ", growth.map(describeMove).join("; "), "."),
    h("p.line",
      earlier.length > 0 && h("span.strip", earlier.toReversed().map(mark),
        h("span", { class: kindOf(job), title: "This job" }, icon(kindOf(job)))),
      h("a", { href: to.case(job, { ...past, job: job.id }) }, "This case over time")));
}

function answer(job, { trial, branch, earlier: all, on_main: onMain }) {
  if (trial) return "This job is a trial, and no part of its case's history.";
  const where = branch === NO_BRANCH ? "" : ` on ${branch}`;
  // An error is no result, so it makes nothing new.
  const earlier = all.filter(({ verdict }) => verdict !== "error" || job.verdict === "error");
  if (!earlier.length) {
    const verdict = onMain && h("strong", outcome(onMain) === outcome(job) ? "No. " : "Yes. ");
    return [verdict, `This is the first result of this case${where}.`];
  }
  const differing = earlier.findIndex((other) => outcome(other) !== outcome(job));
  const [last] = earlier;
  const when = [time(last.created_at), where];
  if (differing === 0) return [h("strong", "Yes."), " The result before it was ", link(last), ", ", when, "."];
  const same = differing < 0 ? earlier.length : differing;
  const before = same === 1 ? "The result" : `The ${count(same, "result")}`;
  return [h("strong", "No."), ` ${before} before it had the same outcome, last `, when, "."];
}
