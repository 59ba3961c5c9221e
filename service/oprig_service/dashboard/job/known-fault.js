// The known fault that a job has met, and the workaround that passed.

import { h } from "../dom.js";
import { sentence } from "../format.js";
import { prose } from "../widgets.js";
import { change, forms } from "./next-steps.js";

export function knownFault(visit, view) {
  const [fault, way] = [view.record.result.known_fault, view.changes.find(({ role }) => role === "workaround")];
  return (fault ?? way) && h("section.card.known", { "data-key": "known" },
    fault && [
      h("h2", "A known fault: ", h("code", fault.name)),
      h("p", prose(sentence(fault.summary))),
      h("p.quiet", prose(sentence(fault.evidence)), ` It has been seen in ${fault.versions.join(", ")}. `,
        fault.mended_in ? h("strong", `It is fixed in ${fault.mended_in}.`) : "No version is known to fix it."),
    ],
    way && [
      h(fault ? "h3" : "h2", "A workaround, which was run and passed"),
      forms(visit),
      change(visit, way),
    ]);
}
