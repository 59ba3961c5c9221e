// Axes for a plot.

import { h, svg } from "./dom.js";
import { number } from "./format.js";

const MARGIN = { left: 54, right: 14, top: 10, bottom: 38 };

export function ticks(low, high) {
  const rough = (high - low) / 5;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.ceil(low / step);
  return Array.from({ length: 6 }, (_, n) => (first + n) * step).filter((tick) => tick <= high);
}

/** A range with some room around it, even if it is one value. */
export function padded(low, high) {
  const room = (high - low || Math.abs(high) || 1) * 0.05;
  return [low - room, high + room];
}

/**
 * Each axis is `{range, title}`, and perhaps `ticks`, `label(tick)` and `bare` (no lines).
 * `draw(x, y)` gives the marks, from functions that turn values into positions.
 */
export function chart(description, across, up, draw, [width, height] = [360, 250]) {
  const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
  const scale = ([low, high], from, end) => (value) =>
    Math.round(10 * (from + ((value - low) / (high - low)) * (end - from))) / 10;
  const [x, y] = [scale(across.range, MARGIN.left, right), scale(up.range, bottom, MARGIN.top)];
  const marks = (axis) =>
    (axis.ticks ?? ticks(...axis.range)).map((at) => [at, axis.label?.(at) ?? number(at, 4)]);
  const line = (axis, d) => !axis.bare && svg("path.rule", { d });
  const middle = (MARGIN.top + bottom) / 2;
  return svg("svg.chart", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": description },
    marks(across).map(([at, words]) => [
      line(across, `M${x(at)} ${MARGIN.top}V${bottom}`),
      svg("text", { x: x(at), y: bottom + 15 }, words),
    ]),
    marks(up).map(([at, words]) => [
      line(up, `M${MARGIN.left} ${y(at)}H${right}`),
      svg("text.beside", { x: MARGIN.left - 6, y: y(at) + 4 }, words),
    ]),
    svg("text", { x: (MARGIN.left + right) / 2, y: height - 4 }, across.title),
    svg("text", { transform: `translate(10 ${middle}) rotate(-90)` }, up.title),
    draw(x, y));
}

export const figure = (title, content, caption) =>
  h("figure", h("h3", title), content, h("figcaption", caption));

export const box = (x0, y0, x1, y1) => `M${x0} ${y0}H${x1}V${y1}H${x0}z`;
export const dot = (x, y) => `M${x} ${y}h0`;
export const cross = (x, y, r) => `M${x - r} ${y - r}l${2 * r} ${2 * r}m0 ${-2 * r}l${-2 * r} ${2 * r}`;
