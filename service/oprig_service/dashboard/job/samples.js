// A job's data set: how many samples are right, and how well each form of the model scores.

import { h } from "../dom.js";
import { metricFigure, metricTitle, percent, whole } from "../format.js";
import { changed } from "../links.js";
import { card, tile } from "../widgets.js";
import { answer, openSample } from "./sample.js";

function withAnswers({ sample, expected, predicted, wrong }) {
  if (wrong === 0) return sample;
  if (expected === null) return wrong ? `${sample}: ${whole(wrong)} wrong` : sample;
  return `${sample}: expected ${answer(expected)}, got ${answer(predicted)}`;
}

export function samples(visit, { samples: summary, compared }) {
  if (!summary) return null;
  const { count, failed, agreement, accuracy, worst, worst_samples: ranked, worst_answers: answers, metric } = summary;
  const forms = { float: `${metricTitle(metric)} in floats`, quantized: "Quantized", device: "On the device" };
  const listed = answers.length ? answers : (ranked.length ? ranked : [worst]).map((sample) => ({ sample, wrong: 0 }));
  const open = listed.find(({ sample }) => String(sample) === visit.query.sample);
  const link = (one) => h("a.label",
    { href: changed({ sample: one === open ? null : String(one.sample) }), "aria-expanded": String(one === open) }, withAnswers(one));
  const measured = Object.entries(forms).filter(([form]) => (accuracy?.[form] ?? null) !== null);
  return card("Samples",
    h("dl.tiles",
      compared === "nothing"
        ? tile("Samples", whole(count), "with no reference")
        : tile("Failed samples", whole(failed), `of ${whole(count)}`, failed > 0),
      measured.map(([form, name]) => tile(name, metricFigure(metric, accuracy[form]), metric === "accuracy" ? "classified correctly" : metricTitle(metric))),
      agreement !== null && tile("Agreement", percent(agreement), "with the float model's classes")),
    h("p.line", "The worst samples, counted from 0:", listed.map(link)),
    open && openSample(visit, open),
    h("p.footnote", `The outputs and files below are those of sample ${worst}.`));
}
