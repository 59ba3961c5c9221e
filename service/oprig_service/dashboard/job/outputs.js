// A job's outputs against their references.

import { get } from "../api.js";
import { h } from "../dom.js";
import { apart, error, number, sentence, whole } from "../format.js";
import { card, prose, tabs, tile } from "../widgets.js";
import { errorMaps, histogram, scatter } from "./plots.js";

const REWRITTEN =
  "These figures hold the float model after Arm's passes against your own. It is wrong already.";

const WEAK = "zeros, or a shuffled last layer, would pass too, as when the outputs are saturated.";

const WORDS = {
  reference: { want: "want", within: "within tolerance", beyond: "wrong" },
  float: { want: "float", within: "within tolerance", beyond: "further off" },
};

const title = ({ index, writes }) => `Output ${index}${writes ? `, written to ${writes}` : ""}`;

export function outputs(visit, { record, no_tolerance: advice }) {
  const { outputs: all, tolerance: asked } = record.result;
  if (!all.length) return null;
  const isWrong = (output) => output.passed === false || output.quantization?.passed === false;
  const output = all[visit.query.output] ?? all.find(isWrong) ?? all[0];
  const choices = all.map((o) => [String(o.index), `${title(o)}${isWrong(o) ? ": wrong" : ""}`]);
  // A result may have one tolerance for all its outputs, or each may have its own.
  const own = ["atol", "rtol", "qtol"].map((name) => [name, output[name] ?? asked[name]]);
  const tolerance = { ...asked, ...Object.fromEntries(own) };
  const reference = record.scheme === "float" ? "" : " With quantizing, want is the quantized model's.";
  return card(`${title(output)}: ${output.dtype}[${output.shape.join(", ")}]`,
    all.length > 1 && tabs("output", String(output.index), choices),
    output.worst
      ? [
        figures(output, tolerance),
        output.weak && h("p", h("strong", "This check is weak: "), WEAK),
        output.rewritten ? h("p", REWRITTEN) : plots(visit, record, output),
        h("p.footnote", rule(output, tolerance), output.quantization && !output.rewritten && reference,
          advice && [" ", h("strong", sentence(advice), ".")]),
      ]
      : h("p.quiet", whyNoFigures(output)));
}

function whyNoFigures({ passed }) {
  if (passed === null) return "This output was not compared with a reference.";
  return passed ? "It has no elements." : "Its shape or dtype is not that of the reference.";
}

/** Integers with a scale are counted in LSBs. */
const isExact = ({ dtype, scale }) => /^(bool|u?int)/.test(dtype) && !scale;

function rule(output, { atol, rtol, qtol }) {
  if (isExact(output)) return "Booleans and integers must be exact.";
  const steps = output.scale ? ` + ${qtol} × LSB ${number(output.scale)}` : "";
  return `Each element may be off by atol ${number(atol)}${steps} + rtol ${number(rtol)} × |want|.`;
}

function figures(output, tolerance) {
  const { worst, quantization, mismatches, passed } = output;
  const elements = output.shape.reduce((a, b) => a * b, /^complex/.test(output.dtype) ? 2 : 1);
  const allowed = isExact(output) || typeof worst.want !== "number" ? 0
    : tolerance.atol + tolerance.qtol * (output.scale ?? 0) + tolerance.rtol * Math.abs(worst.want);
  const [got, want] = apart(worst.got, worst.want, 6);
  const snr = output.snr_db === null ? "" : `; SNR ${number(output.snr_db)} dB`;
  return h("dl.tiles",
    tile("Wrong elements", whole(mismatches), `of ${whole(elements)}${snr}`, !passed),
    tile("Largest error", error(output), `${number(allowed)} allowed at the worst element`,
      !passed),
    tile(`Worst element [${worst.index.join(", ")}]`, `got ${got}`, `want ${want}`),
    quantization && tile("Quantized against float", apart(quantization.frobenius, tolerance.frobenius)[0],
      (quantization.part ? `in the part from ${quantization.part}: ` : "") +
        `relative error, limit ${tolerance.frobenius ?? "off"}; ` +
        `cosine ${apart(quantization.cosine, tolerance.cosine)[0]}, least ${tolerance.cosine ?? "off"}` +
        (quantization.of_spread ? `; ${number(quantization.of_spread)} of the spread` : ""),
      !quantization.passed));
}

/** Where only quantizing has failed, the device agrees with its reference, and that plot is bare. */
function plots(visit, record, output) {
  const kept = `float${output.index}.npy` in record.result.artifacts;
  const poor = output.passed && faultsByQuantizing(record.result);
  const against = (kept && (visit.query.against ?? (poor && "float"))) || "reference";
  const path = `views/jobs/${record.id}/plots/${output.index}`;
  const { value, error: fault } = visit.extra(`${path} ${against}`, () => get(path, { against }));
  const words = WORDS[against];
  return [
    kept && tabs("against", against, [["float", "Against the float model"], ["reference", "Against its reference"]]),
    fault
      ? h("p.quiet", "There are no plots: ", prose(fault.message))
      : h("div.plots", value && [scatter(value, words), histogram(value, words), errorMaps(value, words)]),
  ];
}

const faultsByQuantizing = ({ cause, outputs: all }) =>
  cause === "quantization" || all.some(({ quantization }) => quantization?.passed === false);
