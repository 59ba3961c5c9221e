// One sample of a data set: what went in, and what came out.

import { get } from "../api.js";
import { chart, figure, padded } from "../chart.js";
import { h, svg } from "../dom.js";
import { number, whole } from "../format.js";
import { facts, prose, row, table } from "../widgets.js";

const ANSWERS = { expected: "Expected", predicted: "On the device", in_floats: "In floats" };

export const answer = (value) => [value].flat().map((one) => number(one)).join(", ");

export function openSample(visit, answers) {
  const path = `views/jobs/${visit.id}/samples/${answers.sample}`;
  const { value, error } = visit.extra(path, () => get(path));
  const known = Object.entries(ANSWERS).filter(([name]) => (answers[name] ?? null) !== null);
  return h("div.sample", { "data-key": path },
    value ? value.inputs.map(input) : h("p.quiet", prose(error?.message ?? "Loading…")),
    h("div", h("h3", `What came of sample ${answers.sample}`),
      facts([
        ...known.map(([name, title]) => [title, answer(answers[name])]),
        answers.wrong > 1 && ["Wrong elements", whole(answers.wrong)],
      ]),
      value?.scores.length > 0 && scores(value.scores, answers)));
}

function input(tensor, index) {
  if (!tensor) return figure(`Input ${index}`, h("p.quiet", "Its values are not stored, as the worker makes them."));
  const { shape, dtype, low, high, values, picture, trace } = tensor;
  const range = `From ${number(low)} to ${number(high)}`;
  return figure(`Input ${index}: ${dtype}[${shape.join(", ")}]`, picture ? canvas(picture, index) : plot(trace, index),
    picture ? `${range}${picture.stretched ? ", shown from black to white" : ""}.` : `${range}. It begins ${answer(values)}.`);
}

/** An image's address could not carry the token. */
function canvas({ width, height, rgba }, index) {
  const element = h("canvas", { width, height, role: "img", "aria-label": `Input ${index}, as a picture` });
  const pixels = Uint8ClampedArray.from(atob(rgba), (byte) => byte.charCodeAt(0));
  element.getContext("2d").putImageData(new ImageData(pixels, width), 0, 0);
  return element;
}

function plot(trace, index) {
  const all = trace.flat();
  const across = { range: [-0.5, trace.length - 0.5], ticks: [], title: "its elements, in order" };
  const up = { range: padded(Math.min(...all), Math.max(...all)), title: "" };
  return chart(`Input ${index}, as a plot`, across, up, (x, y) =>
    svg("path.signal", { d: `M${trace.flatMap((ends, n) => ends.map((value) => `${x(n)} ${y(value)}`)).join("L")}` }), [360, 180]);
}

function scores(all, { expected }) {
  const hasFloats = all.some((score) => score.in_floats !== null);
  const line = ({ index, device, in_floats: floats }) =>
    row(index, [index, index === expected && [" ", h("span.tag.pass", "expected")]], number(device, 4), ...(hasFloats ? [number(floats, 4)] : []));
  return table(["Greatest outputs", "On the device", ...(hasFloats ? ["In floats"] : [])], all.map(line));
}
