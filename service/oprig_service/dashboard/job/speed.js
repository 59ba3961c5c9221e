// Where a program's time goes, and what would help.

import { h } from "../dom.js";
import { milliseconds } from "../figures.js";
import { sentence } from "../format.js";
import { card, layerName, prose, stackingTable } from "../widgets.js";
import { bar } from "./layers.js";

const BOUNDS = { compute: "compute", sram: "SRAM", dram: "DRAM", flash: "flash", cpu: "the CPU" };

export const latencySource = ({ npu_cycles: npu }) => (npu?.source === "measured" ? "with the NPU measured" : "estimated");

/** The end of a path tells most. */
export const shortName = ({ name, op }) => name?.split(";")[0].split("/").slice(-2).join("/") || op.split("::").at(-1);

export function speed({ speed: parts, performance }) {
  if (!parts?.layers.length) return null;
  const line = ({ name, op, ms, bound }, index) => {
    const share = ms / performance.latency_ms || 0;
    return [index, name ? [layerName(name), h("small", op)] : op, BOUNDS[bound],
      [bar(share), `${milliseconds(ms)}, ${Math.round(100 * share)}%`]];
  };
  return card("Where the time goes",
    stackingTable(["Layer", "Bound by", "Time"], parts.layers.map(line), "costs"),
    parts.advice.length > 0 && [h("h3", "What would help"), h("ul.advice", parts.advice.map((one) => h("li", prose(sentence(one)))))]);
}
