// Each verdict has a shape of its own, so that none rests on colour.

import { svg } from "./dom.js";

const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5 6.25 6.25 0 0 0 0-12.5";
const SHAPES = {
  pass: "M2.5 8.5 6 12l7.5-8",
  fail: "M3.5 3.5l9 9m0-9-9 9",
  xfail: `${RING}M5.75 5.75l4.5 4.5m0-4.5-4.5 4.5`,
  xpass: "M8 1.25 14.75 8 8 14.75 1.25 8zM5.5 8.25l1.75 1.5 3-3.25",
  error: "M8 1.75l6.75 12H1.25zM8 6.5v3m0 2v.1",
  unchecked: "M5 5.5a3 3 0 1 1 4.5 2.6C8.5 8.7 8 9.2 8 10.25m0 3v.1",
  queued: `${RING}M8 4.75V8l2.25 1.5`,
  running: "M8 1.75A6.25 6.25 0 1 1 1.75 8",
  cancelled: `${RING}M3.75 12.25l8.5-8.5`,
  cpu: "M4 4h8v8H4zM6.5 1.5V4m3-2.5V4m-3 8v2.5m3-2.5v2.5M1.5 6.5H4m-2.5 3H4m8-3h2.5m-2.5 3h2.5",
  tuning: "M2 4.5h12M2 11.5h12M5.5 2.5v4m5 3v4",
  theme: `${RING}v12.5M10 3v10m2-8.5v7`,
};

export const icon = (name) =>
  svg("svg.icon", { class: `icon-${name}`, viewBox: "0 0 16 16", "aria-hidden": "true" },
    svg("path", { d: SHAPES[name] }));
