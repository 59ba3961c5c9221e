// What a program needs of each memory, against what its board has.

import { h, svg } from "../dom.js";
import { bytes, sum } from "../format.js";
import { badge } from "../verdicts.js";
import { card, facts } from "../widgets.js";

export const MEMORIES = { sram: "SRAM", dram: "DRAM", flash: "Flash" };

/** Each memory that is used, with its parts and perhaps its `size`: the board's, or a tighter budget. */
export const uses = ({ parts, capacity, left }, budgets = {}) =>
  Object.entries(MEMORIES).map(([kind, title]) => {
    const own = parts.filter(({ memory }) => memory === kind);
    const [used, budget] = [sum(own.map((part) => part.bytes)), budgets[`max_${kind}_bytes`]];
    const onBoard = -(left?.[kind] ?? capacity[kind] - used);
    const isBudget = budget !== undefined && !(onBoard >= used - budget);
    const [size, lacking] = isBudget ? [budget, used - budget] : [capacity[kind], onBoard];
    const named = own.some((part) => part.is_external) ? "External flash" : title;
    return { kind, title: named, parts: own, used, size, lacking, over: lacking > 0 };
  }).filter(({ used }) => used > 0);

export const usage = ({ used, size }) => bytes(used) + (size === undefined ? "" : ` of ${bytes(size)}`);

export const room = ({ lacking, over }) => `${bytes(Math.abs(lacking))} ${over ? "too much" : "left"}`;

export function memory({ memory: all }) {
  if (!all) return null;
  const part = ({ name, bytes: size, estimated, bank }) =>
    [bank ? `${name}, in ${bank}` : name, [estimated && [h("span.tag.estimated", "estimated"), " "], bytes(size)]];
  const one = (use) => h("div.memory", { class: use.over ? "fail" : "within", "data-key": use.kind },
    h("div.line", h("strong", use.title), usage(use),
      use.over && badge("fail", room(use))),
    use.size !== undefined && gauge(use),
    facts(use.parts.map(part)));
  return card(all.board ? `Memory on ${all.board}` : "Memory",
    h("div.memories", uses(all).map(one)),
    !all.board && h("p.footnote", "Name a board to see whether it fits."));
}

export function gauge(use) {
  const whole = Math.max(use.used, use.size);
  const bar = (kind, from, end) =>
    svg("rect", { class: kind, x: from / whole, width: (end - from) / whole, height: 1 });
  const box = { viewBox: "0 0 1 1", preserveAspectRatio: "none" };
  return svg("svg.progress", { ...box, role: "img", "aria-label": `${use.title}: ${usage(use)}` },
    bar("queued", 0, whole), bar("within", 0, Math.max(use.used, whole / 100)), use.over && bar("fail", whole - use.lacking, whole));
}
