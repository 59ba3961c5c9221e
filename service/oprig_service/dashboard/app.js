// Shows the page that the address names, and keeps it fresh.
//
// A page is a function of its `Visit` that gives `load()`, `view(data)` and `title(data)`, and
// `settled(data)` if what it shows can come to rest, and `partial(data)` if asking again gives more.

import { Refused, Unreachable, token } from "./api.js";
import { identify } from "./caller.js";
import { h, update } from "./dom.js";
import { changed, here, to } from "./links.js";
import { topBar } from "./top-bar.js";
import { empty, prose } from "./widgets.js";
import casePage from "./pages/case.js";
import formPage from "./pages/form.js";
import jobPage from "./pages/job.js";
import jobsPage from "./pages/jobs.js";
import modelPage from "./pages/model.js";
import runPage from "./pages/run.js";
import runsPage from "./pages/runs.js";
import signIn from "./pages/sign-in.js";
import supportPage from "./pages/support.js";
import workersPage from "./pages/workers.js";

const PAGES = [
  [/^(?:runs)?$/, runsPage],
  [/^runs\/([\w-]+)$/, runPage],
  [/^jobs$/, jobsPage],
  [/^jobs\/([\w-]+)$/, jobPage],
  [/^case$/, casePage],
  [/^model$/, modelPage],
  [/^support$/, supportPage],
  [/^workers$/, workersPage],
  [/^try$/, formPage],
  [/^/, () => ({ load: () => Promise.reject(new Refused(404, { detail: "There is no such page" })) })],
];
const POLL_MS = 1500;
const SETTLED_POLL_MS = 20_000;
const TYPING_MS = 200;
const READING_MS = 3000;

const [top, notice, main] = ["#top", "#notice", "main"].map((s) => document.querySelector(s));

/** Whether a fault is of the kind that is over once the service answers again. */
const isPassing = (error) =>
  error instanceof Unreachable || error?.status === 401 || error?.status >= 500;

/** One stay on a page. It outlasts changes to the query. */
class Visit {
  #extras = new Map();
  #turn = 0;
  #timer;
  #complaint;

  constructor(path) {
    const [pattern, page] = PAGES.find(([pattern]) => pattern.test(path));
    this.path = path;
    this.id = path.match(pattern)[1];
    this.page = page(this);
    this.signIn = signIn(this);
  }

  get query() {
    return here().query;
  }

  /** For a field: the address follows it, without a step in the history for each key. */
  filter(query) {
    history.replaceState(history.state, "", changed({ cursor: null, offset: null, ...query }));
    this.#schedule(TYPING_MS);
  }

  /** Something that is fetched once, when a view first asks for it: `{value, error}`. */
  extra(key, load) {
    if (!this.#extras.has(key)) {
      const slot = {};
      this.#extras.set(key, slot);
      load()
        .then((value) => (slot.value = value), (error) => (slot.error = error))
        .then(() => this.draw());
    }
    return this.#extras.get(key);
  }

  /** Make the handler of a button that changes something. */
  action(act) {
    return async () => {
      if (this.busy) return;
      [this.busy, this.#complaint] = [true, null];
      this.draw();
      await act().catch((error) => (this.#complaint = { error, at: performance.now() }));
      this.busy = false;
      await this.refresh();
    };
  }

  async refresh() {
    if (this !== visit) return;
    this.stop();
    const [turn, started] = [this.#turn, performance.now()];
    const answer = await Promise.all([this.page.load(), identify()])
      .then(([data]) => ({ data }), (error) => ({ error }));
    if (turn !== this.#turn) return;
    this.#take(answer);
    // A costly view is asked for less often, so that open tabs do not slow the service.
    const spared = answer.error ? 0 : Math.min(5 * (performance.now() - started), SETTLED_POLL_MS);
    const partial = answer.data && this.page.partial?.(answer.data);
    this.#schedule(partial ? 0 : Math.max(this.#isResting() ? SETTLED_POLL_MS : POLL_MS, spared));
    this.draw();
  }

  stop() {
    clearTimeout(this.#timer);
    this.#turn += 1;
  }

  draw() {
    if (this !== visit) return;
    const locked = this.refusal?.status === 401;
    update(top, topBar(this.path, { locked, signOut }));
    update(notice, [this.#away(), this.#complained()].filter(Boolean));
    const [title, view] = this.#content(locked);
    document.title = `${title} · oprig`;
    update(main, h("div.page", { "data-key": `${locked} ${this.path}` }, view));
  }

  #take({ data, error }) {
    this.unreachable = error instanceof Unreachable;
    if (this.unreachable) return;
    [this.data, this.refusal, this.seen] = [data, error, new Date()];
    if (error) return;
    for (const [key, slot] of this.#extras) {
      if (isPassing(slot.error)) this.#extras.delete(key);
    }
    const { error: met, at } = this.#complaint ?? {};
    if (isPassing(met) && performance.now() - at > READING_MS) this.#complaint = null;
  }

  /** Another token may do what the last one could not. */
  tokenChanged() {
    this.#complaint = null;
    return this.refresh();
  }

  #isResting() {
    if (this.unreachable || isPassing(this.#complaint?.error)) return false;
    return this.refusal ? this.refusal.status < 500 : this.page.settled?.(this.data);
  }

  #schedule(delay) {
    this.stop();
    this.#timer = setTimeout(() => document.hidden || this.refresh(), delay);
  }

  #away() {
    const stale = this.data ? ` This is how things stood at ${this.seen.toLocaleTimeString()}.` : "";
    return this.unreachable && h("p", `The service is unreachable.${stale} Trying again…`);
  }

  #complained() {
    const { error } = this.#complaint ?? {};
    if (!error || error.status === 401) return null;
    const dismiss = () => {
      this.#complaint = null;
      this.draw();
    };
    const words = error instanceof Unreachable ? "That got no answer. Try it again." : error.message;
    return h("p", prose(words), h("button.plain", { onclick: dismiss, "aria-label": "Dismiss" }, "✕"));
  }

  #content(locked) {
    if (locked) return ["Sign in", this.signIn()];
    if (this.refusal) {
      const title = this.refusal.status === 404 ? "Not found" : "This cannot be shown";
      const way = this.refusal.status === 403 && token.get()
        ? h("button.button", { onclick: signOut }, "Use another token")
        : h("a.button", { href: to.runs() }, "See the runs");
      return [title, empty(title, h("p", prose(this.refusal.message)), way)];
    }
    if (!this.data) return ["Loading", h("p.loading", "Loading…")];
    return [this.page.title(this.data), this.page.view(this.data)];
  }
}

let visit;

async function navigate() {
  const { path } = here();
  if (visit?.path === path) return visit.refresh();
  const [first, scrolled] = [!visit, history.state?.scrolled ?? 0];
  visit?.stop();
  const own = (visit = new Visit(path));
  own.draw();
  if (!first) main.focus({ preventScroll: true });
  await own.refresh();
  if (own === visit) scrollTo(0, scrolled);
}

function signOut() {
  token.forget();
  location.reload();
}

// The browser would restore the position before the page has its content.
history.scrollRestoration = "manual";
const keepPosition = () => visit.data && history.replaceState({ ...history.state, scrolled: scrollY }, "");
addEventListener("scrollend", keepPosition);
addEventListener("click", keepPosition, { capture: true });
addEventListener("hashchange", navigate);
addEventListener("online", () => visit.refresh());
token.watch(() => visit.tokenChanged());
document.addEventListener("visibilitychange", () => document.hidden || visit.refresh());
navigate();
