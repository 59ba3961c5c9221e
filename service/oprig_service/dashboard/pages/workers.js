// The workers, and the queue.

import { get } from "../api.js";
import { h } from "../dom.js";
import { count, sum, whole } from "../format.js";
import { to } from "../links.js";
import { EXECUTED, badge } from "../verdicts.js";
import { card, code, empty, heading, row, table } from "../widgets.js";

export default () => ({
  load: () => get("workers"),
  title: () => "Workers",
  view({ workers, queue }) {
    const busy = workers.filter((worker) => worker.job_id).length;
    const queued = count(sum(queue.map((line) => line.queued)), "job");
    return [
      heading("Workers", `${whole(workers.length)} live, ${whole(busy)} busy; ${queued} queued.`),
      card("Queue", queue.length
        ? table(["Target", "Runner", "Jobs", "Why they wait"], queue.map(line))
        : h("p.quiet", "No job is waiting.")),
      workers.length ? workers.map(worker) : empty("No worker is live",
        h("p", "A worker appears once it has loaded its toolchain. To get one, start the service so:"),
        code("oprig serve --workers 1"),
        h("p", "In a lab with Redis, start ", h("code", "oprig worker"), " on any machine.")),
    ];
  },
});

const line = ({ family, configuration, runners, queued, waiting }) =>
  row([family, configuration, runners].join(),
    configuration || family,
    runners.join(" or "),
    whole(queued),
    waiting ? [badge("error", "held up"), " ", waiting] : "For their turn: a live worker can run them.");

function worker({ id, host, pid, offers, versions, job_id: job }) {
  const families = Map.groupBy(offers, ({ family }) => family);
  const rows = [...families].map(([family, own]) => row(family,
    family,
    own.filter(({ reason }) => !reason).map(offered),
    own.flatMap(lacking).map(([runner, why]) => h("div", h("code", runner), " ", h("span.quiet", why)))));
  return h("section.card", { "data-key": id },
    h("div.line", h("h2", id), job ? badge("running", "busy") : badge("queued", "idle"),
      job && h("a", { href: to.job(job) }, job)),
    table(["Targets", "Offers", "Lacks"], rows, "offers"),
    h("p.footnote", [
      [host, `process ${pid}`].filter(Boolean).join(", "),
      ...Object.entries(versions).map((pair) => pair.join(" ")),
    ].join(" · ")));
}

const offered = ({ runner, executes, configurations }) =>
  h("div", h("code", runner), " ",
    h("span.quiet", EXECUTED[executes][0], configurations && `, for ${configurations.join(", ")}`));

function lacking({ runner, reason, withdrawn }) {
  if (reason) return [[runner, reason]];
  return Object.entries(withdrawn).map(([board, why]) => [runner, `withdrawn for ${board}: ${why}`]);
}
