// The four questions, each with its answer, its main figure, and what was checked.

import { h } from "../dom.js";
import { milliseconds } from "../figures.js";
import { bytes, error, metricFigure, metricTitle, percent, sentence, whole } from "../format.js";
import { prose } from "../widgets.js";
import { gauge, room, uses } from "./memory.js";
import { latencySource, shortName } from "./speed.js";

const COSTLIEST = 3;
export const TONES = { true: "pass", false: "fail", null: "unchecked" };

const main = (value, words) => h("p.figure", value, " ", h("small", words));

function numbers({ outputs, samples, compared }) {
  const judged = outputs.filter(({ worst }) => worst);
  if (!judged.length) return null;
  if (samples && compared !== "nothing") {
    return main(`${whole(samples.count - samples.failed)} of ${whole(samples.count)}`, "samples match");
  }
  const size = ({ max_abs_error: most }) => (typeof most === "number" ? most : Infinity);
  const [worst] = judged.toSorted((a, b) => a.passed - b.passed || size(b) - size(a));
  return main(error(worst), "is the largest error");
}

function accuracy({ samples, outputs }) {
  const { device = null, float = null } = samples?.accuracy ?? {};
  if (device === null) {
    const errors = outputs.map(({ quantization }) => quantization?.frobenius).filter((one) => typeof one === "number");
    return errors.length > 0 && main(percent(Math.max(...errors)), "off the float model");
  }
  const write = (value) => metricFigure(samples.metric, value);
  const name = samples.metric === "accuracy" ? "" : `${metricTitle(samples.metric)} `;
  return main(write(device), `${name}on the device${float === null ? "" : `, ${write(float)} in floats`}`);
}

/** The tightest memory comes first. A budget counts where it leaves less room than the board. */
function fit({ memory }, budgets) {
  if (!memory) return null;
  const all = uses(memory, budgets);
  const limited = all.filter(({ size }) => size !== undefined).sort((a, b) => b.lacking / b.size - a.lacking / a.size);
  if (!limited.length) return all.slice(0, 1).map(({ used, title }) => main(bytes(used), `of ${title}`));
  return limited.map((use, n) => [n ? h("p", room(use), ` in ${use.title}`) : main(room(use), `in ${use.title}`), gauge(use)]);
}

function speed({ performance, speed: parts }) {
  if (!parts) return performance?.cycles && main(whole(performance.cycles.value), `cycles, ${performance.cycles.source}`);
  const costly = (layer) => h("li", h("span", shortName(layer)), milliseconds(layer.ms));
  return [
    main(milliseconds(performance.latency_ms), parts.left_out ? "at least" : latencySource(performance)),
    h("ul.costliest", parts.layers.slice(0, COSTLIEST).map(costly)),
  ];
}

const FIGURES = { numbers, accuracy, fit, speed };

export const fourChecks = ({ checks, budgets, record: { result } }) =>
  h("dl.checks", checks.map(({ check, status, details }) =>
    h("div", { class: TONES[result.checks[check]], "data-key": check },
      h("dt", sentence(check)),
      h("dd.status", status),
      h("dd", FIGURES[check](result, budgets), h("p.details", prose(details))))));
