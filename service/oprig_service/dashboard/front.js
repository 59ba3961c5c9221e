// A tuning run's candidates: what each gains in quality for what it costs.

import { chart, cross, dot, figure, padded } from "./chart.js";
import { h, svg } from "./dom.js";
import { milliseconds } from "./figures.js";
import { bytes, count, metricFigure, metricTitle, number } from "./format.js";
import { to } from "./links.js";
import { badge } from "./verdicts.js";
import { card, stackingTable } from "./widgets.js";

// For each cost: its name, its unit, how many of the figure make one, and how it is written.
const COSTS = { latency_ms: ["latency", "ms", 1, milliseconds], sram_bytes: ["SRAM", "KiB", 1024, bytes] };

const qualityOf = ({ metric, quality }) =>
  quality === null ? "–" : metric === "snr_db" ? `${number(quality)} dB` : metricFigure(metric, quality);
const titleOf = (metric) => (metric === "snr_db" ? "SNR against float" : metricTitle(metric));
const isChoosing = ({ stage }) => stage === "choosing";

/** Those that nothing beats in both, the cheapest first. Wrong numbers are no trade. */
function frontOf(points, cost) {
  const sorted = points.filter((one) => isChoosing(one) && one.right).sort((a, b) => a[cost] - b[cost] || b.quality - a.quality);
  return sorted.filter((one, n) => sorted.slice(0, n).every(({ quality }) => quality < one.quality));
}

export function front(candidates) {
  const measured = candidates.filter(({ quality }) => quality !== null);
  if (!measured.length) return card("The front", h("p.quiet", "No candidate has a result to plot."));
  const plots = Object.keys(COSTS).map((cost) => [cost, measured.filter((one) => one[cost] !== null)]).filter(([, points]) => points.length);
  const onFront = new Set(plots.flatMap(([cost, points]) => frontOf(points, cost)));
  const heldOut = Map.groupBy(candidates.filter((one) => !isChoosing(one)), ({ name }) => name);
  const listed = measured.filter((one) => isChoosing(one) && (onFront.has(one) || heldOut.has(one.name)));
  const link = (one, words) => h("a", { href: to.job(one.id) }, words);
  const line = (one) => [one.id, link(one, one.name), badge(one.verdict), qualityOf(one),
    (heldOut.get(one.name) ?? []).map((again) => link(again, [qualityOf(again), " ", badge(again.verdict)])),
    ...Object.entries(COSTS).map(([cost, [, , , write]]) => (one[cost] === null ? "–" : write(one[cost])))];
  const headings = ["Candidate", "Verdict", titleOf(measured[0].metric), "Held out", "Latency", "SRAM"];
  return card("The front",
    h("div.plots.wide", plots.map(([cost, points]) => plot(cost, points))),
    stackingTable(headings, listed.sort((a, b) => b.quality - a.quality).map(line)),
    candidates.length > measured.length &&
      h("p.footnote", `Not drawn: ${count(candidates.length - measured.length, "job")} with no figure.`));
}

function plot(cost, points) {
  const [name, unit, size, write] = COSTS[cost];
  const { metric } = points[0];
  const isShare = qualityOf(points[0]).endsWith("%");
  const range = (values) => padded(Math.min(...values), Math.max(...values));
  const across = { range: range(points.map((one) => one[cost] / size)), title: `${name}, ${unit}` };
  const up = {
    range: range(points.map(({ quality }) => quality)),
    title: metric === "snr_db" ? "dB" : "",
    label: isShare ? (share) => `${number(100 * share, 4)}%` : undefined,
  };
  const title = `${titleOf(metric)} against ${name}`;
  const drawn = chart(title, across, up, (x, y) => {
    const at = (one) => [x(one[cost] / size), y(one.quality)];
    const steps = frontOf(points, cost).map(at).map(([a, b], n) => (n ? `H${a}V${b}` : `M${a} ${b}`));
    const mark = (one) => svg("a.candidate", { href: to.job(one.id), class: one.verdict === "pass" ? "pass" : "fail", tabindex: -1 },
      svg("title", `${one.name}${isChoosing(one) ? "" : ", held out"}: ${one.verdict}, ${qualityOf(one)}, ${write(one[cost])}`),
      !isChoosing(one) ? svg("circle.ring", { cx: at(one)[0], cy: at(one)[1], r: 7 })
        : one.verdict === "pass" ? svg("path.dots.large", { d: dot(...at(one)) })
          : svg("path.crosses.large", { d: cross(...at(one), 4) }));
    return [steps.length > 0 && svg("path.trend", { d: steps.join("") }), points.map(mark)];
  }, [440, 260]);
  return figure(title, drawn,
    "A dot passes, and a cross does not. The line is the front, and a ring is a candidate on the held-out samples.");
}
