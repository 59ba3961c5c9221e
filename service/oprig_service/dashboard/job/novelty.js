// Whether a job's outcome is new for its case.

import { h } from "../dom.js";
import { count } from "../format.js";
import { icon } from "../icons.js";
import { to } from "../links.js";
import { kindOf, outcome } from "../verdicts.js";
import { time } from "../widgets.js";

export function novelty(job, earlier) {
  const mark = (other) =>
    h("a", { href: to.job(other.id), class: kindOf(other), "aria-label": outcome(other) },
      icon(kindOf(other)));
  return h("div", h("h3", "Is it new?"),
    h("p", answer(job, earlier)),
    h("p.line",
      earlier.length > 0 && h("span.strip", earlier.toReversed().map(mark),
        h("span", { class: kindOf(job), title: "This job" }, icon(kindOf(job)))),
      h("a", { href: to.case(job) }, "This case over time")));
}

function answer(job, earlier) {
  if (!earlier.length) return "This is the first result of this case.";
  const differing = earlier.findIndex((other) => outcome(other) !== outcome(job));
  const [last] = earlier;
  const branch = last.run?.labels.branch;
  const when = [time(last.created_at), branch && ` on ${branch}`];
  if (differing === 0) {
    const link = h("a", { href: to.job(last.id) }, outcome(last));
    return [h("strong", "Yes."), " The result before it was ", link, ", ", when, "."];
  }
  const same = differing < 0 ? earlier.length : differing;
  const before = same === 1 ? "The result" : `The ${count(same, "result")}`;
  return [h("strong", "No."), ` ${before} before it had the same outcome, last `, when, "."];
}
