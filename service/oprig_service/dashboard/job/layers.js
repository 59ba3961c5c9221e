// Each layer of a quantized model, judged on the inputs that it had on the device.

import { h } from "../dom.js";
import { number, whole } from "../format.js";
import { card, row, table } from "../widgets.js";

const HEADINGS = ["Layer", "Op", "Verdict", "Steps off", "SNR against float", "Cycles"];

export function layers({ layers: all }) {
  if (!all.length) return null;
  const first = all.findIndex((layer) => layer.passed === false);
  const verdict = ({ passed }, index) => {
    if (passed === null) return h("span.quiet", "not seen");
    return passed ? "right" : h("span.badge.fail", index === first ? "first wrong" : "wrong");
  };
  const line = (layer, index) =>
    row(String(index), h("code", layer.name), layer.op, verdict(layer, index),
      number(layer.max_error_steps),
      layer.snr_db === null ? "–" : `${number(layer.snr_db)} dB`,
      layer.cycles === null ? "–" : whole(layer.cycles));
  return card("Layers",
    table(HEADINGS, all.map(line)),
    all.some((layer) => layer.passed === null) &&
      h("p.footnote", "A layer that is not seen has no tensor of its own on the device, ",
        "and is judged with its neighbours."));
}
