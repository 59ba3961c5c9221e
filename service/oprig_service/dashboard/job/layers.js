// Each layer of a quantized model, judged on the inputs that it had on the device.

import { h, svg } from "../dom.js";
import { count, number, whole } from "../format.js";
import { button, card, layerName, table } from "../widgets.js";
import { sending } from "./next-steps.js";

const HEADINGS = ["Layer", "Op", "Verdict", "LSBs off", "SNR against float", "Cycles"];
// An int8 tensor cannot be much closer to its floats than this.
const GOOD_SNR_DB = 50;

export const decibels = (snr) => (snr === null ? "–" : `${number(snr)} dB`);

export const bar = (share) =>
  svg("svg.meter", { viewBox: "0 0 1 1", preserveAspectRatio: "none", "aria-hidden": "true" },
    svg("rect", { width: Math.min(1, Math.max(0, share || 0)), height: 1 }));

export function layers(visit, { record: { result: { layers: all } }, changes }) {
  const asking = changes.find(({ role }) => role === "layers");
  if (asking) {
    return card("Layers", h("p.line",
      button("Run it with its layers", sending(visit, `changes/${asking.key}`)), h("span.quiet", asking.summary)));
  }
  // A single layer is the job itself.
  if (all.length < 2) return null;
  const first = all.findIndex((layer) => layer.passed === false);
  const slowest = Math.max(1, ...all.map(({ cycles }) => cycles));
  const verdict = ({ passed }, index) => {
    if (passed === null) return h("span.quiet", "not seen");
    return passed ? "right" : h("span.badge.fail", index === first ? "first wrong" : "wrong");
  };
  const line = (layer, index) => h("tr", { class: index === first && "first-wrong" }, [
    layerName(layer.name), layer.op, verdict(layer, index), number(layer.max_error_steps),
    [layer.snr_db !== null && bar(layer.snr_db === "inf" ? 1 : layer.snr_db / GOOD_SNR_DB), decibels(layer.snr_db)],
    layer.cycles === null ? "–" : [bar(layer.cycles / slowest), whole(layer.cycles)],
  ].map((cell, n) => h("td", { "data-heading": HEADINGS[n] }, [cell])));
  const show = () => document.querySelector(".first-wrong").scrollIntoView({ block: "center" });
  return card("Layers",
    first < 0
      ? h("p", all.some(({ passed }) => passed)
        ? `None of its ${count(all.length, "layer")} is wrong.`
        : "None of its layers could be judged by itself.")
      : h("p", "The first wrong one is ", h("button.link", { onclick: show }, layerName(all[first].name)),
        `, number ${first + 1} of ${all.length}.`),
    table(HEADINGS, all.map(line), "layers"),
    all.some((layer) => layer.passed === null) &&
      h("p.footnote", "A layer that is not seen has no tensor of its own on the device, ",
        "and is judged with its neighbours."));
}
