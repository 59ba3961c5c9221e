// The filters that the lists of runs and of jobs share.

import { h } from "./dom.js";
import { choiceFilter, textFilter } from "./widgets.js";

const PAGE = 50;

/** A commit is found by its start, in whichever field it is typed. */
const commitIn = (label) => label?.trim().match(/^(?:commit *= *(.+)|([\da-f]{4,}))$/i)?.slice(1).join("");

export function listQuery({ branch, commit, label, verdict, cursor }) {
  const other = !commitIn(label) && label?.includes("=") && label;
  const start = (commit?.trim() || commitIn(label))?.replace(/^[\da-f]+$/i, (digits) => digits.toLowerCase());
  return { label: [branch?.trim() && `branch=${branch}`, other], commit: start, verdict, cursor, limit: PAGE };
}

export const isFiltered = (query) => Object.keys(query).length > 0;

export function listFilters(visit, verdicts) {
  const { label } = visit.query;
  return h("div.filters", { role: "search" },
    textFilter(visit, "branch", "Branch", "main"),
    textFilter(visit, "commit", "Commit", "its first digits"),
    textFilter(visit, "label", "Label", "name=value"),
    choiceFilter(visit, "verdict", "Verdict", [["", "Any"], ...verdicts]),
    Boolean(label?.trim()) && !label.includes("=") && !commitIn(label) &&
      h("p.problem", "Write the label as name=value."));
}
