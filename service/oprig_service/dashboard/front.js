// A tuning run's candidates: what each gains for what it costs.

import { chart, cross, dot, figure, padded, ticks } from "./chart.js";
import { h, svg } from "./dom.js";
import { milliseconds } from "./figures.js";
import { bytes, count, metricFigure, metricTitle, number } from "./format.js";
import { to } from "./links.js";
import { badge } from "./verdicts.js";
import { card, stackingTable } from "./widgets.js";

// An axis shows a candidate's `field`, in a `unit` of this `size`. With the `sign` -1, more is better.
const LATENCY = { field: "latency_ms", title: "Latency", unit: "ms", size: 1, sign: 1, write: milliseconds };
const SRAM = { field: "sram_bytes", title: "SRAM", unit: "KiB", size: 1024, sign: 1, write: bytes };
const STAGES = { "held-out": "held out", whole: "on all samples" };

function qualityAxis(metric) {
  const axis = { field: "quality", size: 1, sign: -1 };
  if (metric === "snr_db") return { ...axis, title: "SNR", unit: "dB", write: (snr) => `${number(snr)} dB` };
  const write = (value) => metricFigure(metric, value);
  return { ...axis, title: metricTitle(metric), write, ...(write(1).endsWith("%") && { unit: "%", size: 0.01 }) };
}

const isChoosing = ({ stage }) => stage === "choosing";
const written = (one, { field, write }) => (one[field] === null ? "–" : write(one[field]));

/** Those that nothing beats along both axes, the cheapest first. Wrong numbers are no trade. */
function frontOf({ across, up, points }) {
  const cost = (one, { field, sign }) => sign * one[field];
  const sorted = points.filter((one) => isChoosing(one) && one.right)
    .sort((a, b) => cost(a, across) - cost(b, across) || cost(a, up) - cost(b, up));
  return sorted.filter((one, n) => sorted.slice(0, n).every((other) => cost(other, up) > cost(one, up)));
}

export function front(candidates) {
  const metric = candidates.find(({ quality }) => quality !== null)?.metric;
  const quality = metric && qualityAxis(metric);
  // A model that came quantized, and has no classes, trades only time for memory.
  const plots = (quality ? [[LATENCY, quality], [SRAM, quality]] : [[LATENCY, SRAM]])
    .map(([across, up]) => ({ across, up, points: candidates.filter((one) => one[across.field] !== null && one[up.field] !== null) }))
    .filter(({ points }) => points.length);
  if (!plots.length) return card("The front", h("p.quiet", "No candidate has a result to plot."));
  const [onFront, drawn] = [frontOf, ({ points }) => points].map((some) => new Set(plots.flatMap(some)));
  const confirmations = Map.groupBy(candidates.filter((one) => !isChoosing(one)), ({ name }) => name);
  const listed = candidates.filter((one) => isChoosing(one) && (onFront.has(one) || confirmations.has(one.name)));
  const axes = [quality, LATENCY, SRAM].filter(Boolean);
  const confirmation = (one) => h("div", h("a", { href: to.job(one.id) },
    badge(one.verdict), " ", quality && `${written(one, quality)} `, STAGES[one.stage]));
  const line = (one) => [one.id, h("a", { href: to.job(one.id) }, one.name), badge(one.verdict),
    ...axes.map((axis) => written(one, axis)), (confirmations.get(one.name) ?? []).map(confirmation)];
  return card("The front",
    h("div.plots.wide", plots.map(plot)),
    h("p.footnote", "A dot passes, and a cross does not. The line is the front, and a ring is a candidate on other samples. ",
      drawn.size < candidates.length && `Not drawn: ${count(candidates.length - drawn.size, "job")} with no figure.`),
    stackingTable(["Candidate", "Verdict", ...axes.map(({ title }) => title), "Run again"],
      listed.sort((a, b) => a.latency_ms - b.latency_ms).map(line)));
}

function plot(shown) {
  const { across, up, points } = shown;
  const value = (one, { field, size }) => one[field] / size;
  function scale(axis) {
    const values = points.map((one) => value(one, axis));
    const range = padded(Math.min(...values), Math.max(...values));
    const possible = ticks(...range).filter((tick) => axis.unit !== "%" || tick <= 100);
    return { range, ticks: possible, title: [axis.title, axis.unit].filter(Boolean).join(", ") };
  }
  const title = `${up.title} against ${across === LATENCY ? "latency" : across.title}`;
  return figure(title, chart(title, scale(across), scale(up), (x, y) => {
    const at = (one) => [x(value(one, across)), y(value(one, up))];
    const steps = frontOf(shown).map(at).map(([a, b], n) => (n ? `H${a}V${b}` : `M${a} ${b}`));
    const mark = (one) => svg("a", { href: to.job(one.id), class: one.verdict === "pass" ? "pass" : "fail", tabindex: -1 },
      svg("title", [one.name, STAGES[one.stage], one.verdict, written(one, up), written(one, across)].filter(Boolean).join(" · ")),
      !isChoosing(one) ? svg("circle.ring", { cx: at(one)[0], cy: at(one)[1], r: 7 })
        : one.verdict === "pass" ? svg("path.dots.large", { d: dot(...at(one)) })
          : svg("path.crosses.large", { d: cross(...at(one), 4) }));
    return [steps.length > 0 && svg("path.trend", { d: steps.join("") }), points.map(mark)];
  }, [440, 260]));
}
