// A job's data set: how many samples are right, and how well each form of the model classifies.

import { h } from "../dom.js";
import { percent, whole } from "../format.js";
import { card, tile } from "../widgets.js";

const FORMS = { float: "Accuracy in floats", quantized: "Quantized", device: "On the device" };

export function samples({ samples: summary, compared }) {
  if (!summary) return null;
  const { count, failed, agreement, accuracy, worst, worst_samples: ranked } = summary;
  const measured = Object.entries(FORMS).filter(([form]) => (accuracy?.[form] ?? null) !== null);
  return card("Samples",
    h("dl.tiles",
      compared === "nothing"
        ? tile("Samples", whole(count), "with no reference")
        : tile("Failed samples", whole(failed), `of ${whole(count)}`, failed > 0),
      measured.map(([form, name]) => tile(name, percent(accuracy[form]), "classified correctly")),
      agreement !== null && tile("Agreement", percent(agreement), "with the float model's classes")),
    h("p.line", "The worst samples, counted from 0:", (ranked.length ? ranked : [worst]).map((n) => h("span.label", n))),
    h("p.footnote", `The outputs and files below are those of sample ${worst}.`));
}
