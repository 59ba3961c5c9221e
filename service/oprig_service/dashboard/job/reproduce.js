// The job as curl and as Python.

import { get, server, token } from "../api.js";
import { h } from "../dom.js";
import { card, code, tabs } from "../widgets.js";

const lines = (fields, indent, quote) =>
  Object.entries(fields).map(([name, text]) => `${indent}${quote}${name}${quote}: ${text}`);

const curl = ({ as_json: fields }) => `curl '${server}/v1/jobs?wait=600' ${
  token.get() ? '-H "Authorization: Bearer $OPRIG_TOKEN" ' : ""}--data-binary @- <<'JOB'
{
${lines(fields, "  ", '"').join(",\n")}
}
JOB
`;

const python = ({ as_python: fields }) => `import oprig

job = {
${lines(fields, "    ", "'").join(",\n")},
}
result = oprig.Client('${server}').run(job).result
print(result.verdict, result.executed, result.message)
`;

export function reproduce(visit) {
  const { value, error } = visit.extra("source", () => get(`views/jobs/${visit.id}/source`));
  const chosen = visit.query.as === "python" ? "python" : "curl";
  return card("Reproduce it",
    tabs("as", chosen, [["curl", "curl"], ["python", "Python"]]),
    value ? code({ curl, python }[chosen](value)) : h("p.quiet", error?.message ?? "Loading…"));
}
