// The filters that the lists of runs and of jobs share.

import { h } from "./dom.js";
import { choiceFilter, textFilter } from "./widgets.js";

const PAGE = 50;

export function listQuery({ branch, label, verdict, cursor }) {
  const labels = [branch && `branch=${branch}`, label?.includes("=") && label];
  return { label: labels, verdict, cursor, limit: PAGE };
}

export const isFiltered = (query) => Object.keys(query).length > 0;

export function listFilters(visit, verdicts) {
  const { label } = visit.query;
  return h("div.filters", { role: "search" },
    textFilter(visit, "branch", "Branch", "main"),
    textFilter(visit, "label", "Label", "name=value"),
    choiceFilter(visit, "verdict", "Verdict", [["", "Any"], ...verdicts]),
    Boolean(label) && !label.includes("=") && h("p.problem", "Write the label as name=value."));
}
