// The workers, and the queue.

import { get } from "../api.js";
import { h } from "../dom.js";
import { count, named, number, sum, whole } from "../format.js";
import { to } from "../links.js";
import { EXECUTED, badge } from "../verdicts.js";
import { card, code, empty, heading, prose, stackingTable } from "../widgets.js";

export default () => ({
  load: () => get("views/workers"),
  title: () => "Workers",
  view({ workers, queue, loading }) {
    const busy = workers.filter((worker) => worker.job_id).length;
    const queued = count(sum(queue.map((line) => line.queued)), "job");
    const starting = loading ? `, ${whole(loading)} loading` : "";
    return [
      heading("Workers", `${whole(workers.length)} live, ${whole(busy)} busy${starting}; ${queued} queued.`),
      card("Queue", queue.length
        ? stackingTable(["Target", "Runner", "Jobs", "Why they wait"],
          queue.map((one) => line(one, loading && !workers.length)))
        : h("p.quiet", "No job is waiting.")),
      boards(workers),
      workers.length ? workers.map(worker) : loading ? soon(loading) : nobody(),
    ];
  },
});

/** The workers of one machine share its boards. */
function boards(workers) {
  const all = workers.flatMap(({ id, host, boards: own }) => own.map((board) => ({ ...board, worker: id, host })));
  const line = ([key, seen]) => {
    const { url, host, name, npu, silicon, npu_hz: hz, trouble } = seen.find((one) => !one.trouble) ?? seen[0];
    return [key,
      [name ?? "It has not answered", h("small", url, host && ` on ${host}`)],
      npu ? [npu, hz > 0 && ` at ${number(hz / 1e6, 4)} MHz`, " ", h("span.tag", { class: silicon && "measured" }, silicon ? "silicon" : "emulated")] : "–",
      trouble ? [badge("error", "out of service"), " ", prose(trouble)] : badge("pass", "in service"),
      seen.map(({ worker: id }) => id).join(", ")];
  };
  return all.length > 0 && card("Boards",
    stackingTable(["Board", "NPU", "State", "Workers"], [...Map.groupBy(all, ({ host, url }) => `${host} ${url}`)].map(line)));
}

const soon = (loading) =>
  empty("The toolchain is loading",
    h("p", `This service has started ${count(loading, "worker")}. There is nothing to do but wait.`));

const nobody = () =>
  empty("No worker is live",
    h("p", "This service has no worker of its own. To get one, start it so:"),
    code("oprig serve --workers 1"),
    h("p", "In a lab with Redis, start ", h("code", "oprig worker"), " on any machine. ",
      "It appears here once it has loaded its toolchain."));

function line({ family, configuration, runners, toolchain, queued, waiting }, loading) {
  const why = waiting ? [badge("error", "held up"), " ", prose(waiting)] : "For their turn: a live worker can run them.";
  return [[family, configuration, runners, toolchain].join(),
    [configuration || family, named(toolchain) && [" ", h("span.tag.toolchain", toolchain)]],
    runners.join(" or "),
    whole(queued),
    loading ? "For the toolchain to load." : why];
}

function worker({ id, host, pid, offers, versions, toolchains, job_id: job }) {
  const kinds = Map.groupBy(offers, ({ toolchain }) => toolchain);
  const part = ([name, own]) => [
    kinds.size > 1 && h("h3", "Toolchain ", h("code", name), !own.some(({ warm }) => warm) && " (not loaded)"),
    stackingTable(["Targets", "Offers", "Lacks"], families(own), "offers"),
    h("p.footnote", Object.entries(toolchains[name] ?? versions).map((pair) => pair.join(" ")).join(" · ")),
  ];
  return h("section.card", { "data-key": id },
    h("div.line", h("h2", id), job ? badge("running", "busy") : badge("queued", "idle"),
      job && h("a", { href: to.job(job) }, job),
      h("span.footnote", [host, `process ${pid}`].filter(Boolean).join(", "))),
    [...kinds].map(part));
}

const families = (offers) =>
  [...Map.groupBy(offers, ({ family }) => family)].map(([family, own]) => [family,
    family,
    own.filter(({ reason }) => !reason).map(offered),
    own.flatMap(lacking).map(([runner, why]) => h("div", h("code", runner), " ", h("span.quiet", prose(why))))]);

const offered = ({ runner, executes, configurations }) =>
  h("div", h("code", runner), " ",
    h("span.quiet", EXECUTED[executes][0], configurations && `, for ${configurations.join(", ")}`));

function lacking({ runner, reason, withdrawn }) {
  if (reason) return [[runner, reason]];
  return Object.entries(withdrawn).map(([board, why]) => [runner, `withdrawn for ${board}: ${why}`]);
}
