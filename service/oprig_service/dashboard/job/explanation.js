// Where a job's failure begins, or a button that finds out.

import { post } from "../api.js";
import { h } from "../dom.js";
import { to } from "../links.js";
import { isFinished } from "../verdicts.js";
import { button, card, prose, row, table } from "../widgets.js";

const TITLE = "Where it begins";

export function explanation(visit, { record, explainable, explaining }) {
  if (explaining?.explanation) return found(explaining.explanation);
  if (!explainable) return null;
  const link = (words) => h("a", { href: to.job(explaining.id) }, words);
  if (explaining && !isFinished(explaining)) {
    return card(TITLE, h("p.quiet", link("A job"), " is compiling and running parts of this one…"));
  }
  const onclick = visit.action(() => post(`views/jobs/${record.id}/explain`));
  return card(TITLE,
    h("p.line",
      button("Explain", onclick),
      h("span.quiet", explaining
        ? [link("The last try"), " ended without an explanation."]
        : "Find the first node that goes wrong, and the stage to blame.")));
}

function found({ summary, layers, notes }) {
  const line = ({ step, op, error }) =>
    row(step, h("code", step), op, `${(100 * error).toPrecision(3)}%`);
  return card(TITLE,
    h("p", prose(summary)),
    layers.length > 0 && table(["Node", "Op", "Error that it adds"], layers.map(line)),
    notes.length > 0 && h("ul.notes", notes.map((note) => h("li", prose(note)))));
}
