// Three views of one output's error, from the service's summary of it.

import { box, chart, cross, dot, figure, padded, ticks } from "../chart.js";
import { h, svg } from "../dom.js";
import { count, number, whole } from "../format.js";

const SHADES = 4;
const MOST_STRIPS = 3;

const key = (kind, mark, words) => h("span.key", h("span", { class: kind }, mark), ` ${words}`);
const compact = new Intl.NumberFormat("en", { notation: "compact" }).format;

export function scatter({ low, high, within, beyond, wrong, elements, not_finite: notFinite }, words) {
  const range = padded(low, high);
  const description = `Got against ${words.want}: ${whole(wrong)} of ${count(elements, "element")} ${words.beyond}`;
  const plot = chart(description, { range, title: words.want }, { range, title: "got" }, (x, y) => [
    svg("path.ideal", { d: `M${x(range[0])} ${y(range[0])}L${x(range[1])} ${y(range[1])}` }),
    svg("path.dots.within", { d: within.points.map(([a, b]) => dot(x(a), y(b))).join("") }),
    svg("path.crosses.beyond", { d: beyond.points.map(([a, b]) => cross(x(a), y(b), 2.2)).join("") }),
  ]);
  return figure(`Got against ${words.want}`, plot, [
    key("within", "●", words.within),
    key("beyond", "✕", words.beyond),
    notFinite > 0 && `Not drawn: ${count(notFinite, "element")} with inf or NaN.`,
  ]);
}

export function histogram({ within, beyond, max_error: most }, words) {
  const reach = most || 1;
  const totals = within.histogram.map((right, n) => right + beyond.histogram[n]);
  const width = (2 * reach) / totals.length;
  // On a scale of powers, a single wrong element shows beside a million right ones.
  const [floor, top] = [-0.3, Math.max(1, Math.ceil(Math.log10(Math.max(...totals))))];
  const up = {
    range: [floor, top],
    ticks: Array.from({ length: top + 1 }, (_, power) => power),
    label: (power) => compact(10 ** power),
    title: "elements",
  };
  const across = { range: padded(-reach, reach), title: `got − ${words.want}`, bare: true };
  const bars = (kind, heights, x, y) => svg("path.bars", {
    class: kind,
    d: heights.map((height, n) => height
      ? box(x(n * width - reach), y(floor), x((n + 0.88) * width - reach), y(Math.log10(height)))
      : "").join(""),
  });
  const plot = chart(`Errors, of up to ${number(most)}`, across, up, (x, y) =>
    [bars("within", totals, x, y), bars("beyond", beyond.histogram, x, y)]);
  return figure("Distribution of the error", plot, [
    key("within", "□", words.within),
    key("beyond", "■", words.beyond),
  ]);
}

export function errorMaps({ maps: [plane, ...strips], max_error: most, wrong }, words) {
  const shown = strips.slice(-MOST_STRIPS);
  const height = shown.length ? 190 : 250;
  const maps = [map(plane, most, height), shown.map((strip) => map(strip, most, 60))];
  return figure("Where it lies", maps,
    wrong || most
      ? [key("within", "●", words.within), key("beyond", "■", words.beyond), "Stronger is larger."]
      : "No element is off.");
}

function map({ axes, sizes, max_error: errors, wrong }, most, height) {
  const [rows, columns] = [sizes.at(-2) ?? 1, sizes.at(-1) ?? 1];
  const axis = (size, number, range) => ({
    range,
    title: number === undefined ? "" : `axis ${number}`,
    ticks: size > 1 ? ticks(0, size - 1).filter(Number.isInteger).map((at) => at + 0.5) : [],
    label: (at) => compact(at - 0.5),
    bare: true,
  });
  const [wide, tall] = [columns / errors[0].length, rows / errors.length];
  function draw(x, y) {
    const paths = {};
    errors.forEach((line, row) => line.forEach((error, column) => {
      const isWrong = wrong[row][column] > 0;
      if (!isWrong && !error) return;
      // An element that is wrong by inf or NaN has no finite error.
      const shade = error ? Math.ceil((SHADES * error) / most) : SHADES;
      const kind = `${isWrong ? "beyond" : "within"} shade${shade}`;
      const [left, top] = [x(column * wide), y(row * tall)];
      const [right, bottom] = [x((column + 1) * wide), y((row + 1) * tall)];
      const mark = isWrong ? box(left, top, right, bottom) : dot((left + right) / 2, (top + bottom) / 2);
      paths[kind] = (paths[kind] ?? "") + mark;
    }));
    return [
      svg("path.ground", { d: box(x(0), y(0), x(columns), y(rows)) }),
      Object.entries(paths).map(([kind, d]) => svg("path.cells", { class: kind, d })),
    ];
  }
  const [across, up] = [axis(columns, axes.at(-1), [0, columns]), axis(rows, axes.at(-2), [rows, 0])];
  return chart(`The error along axis ${axes.join(" and ") || 0}`, across, up, draw, [360, height]);
}
