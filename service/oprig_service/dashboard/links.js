// The address of each view. The CLI and the pytest plugin print those of a run and a job.

import { queryString } from "./api.js";
import { named } from "./format.js";

export const to = {
  runs: (query = {}) => `#/${queryString(query)}`,
  run: (id, query = {}) => `#/runs/${id}${queryString(query)}`,
  jobs: (query = {}) => `#/jobs${queryString(query)}`,
  job: (id) => `#/jobs/${id}`,
  case: ({ name, target, scheme, toolchain }, { branch, repository, job } = {}) =>
    `#/case${queryString({ name, target, scheme, toolchain: named(toolchain), branch, repository, job })}`,
  model: (name, query = {}) => `#/model${queryString({ name, ...query })}`,
  support: () => "#/support",
  workers: () => "#/workers",
  form: (query = {}) => `#/try${queryString(query)}`,
};

export function here() {
  const [, path, search] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  return { path, query: Object.fromEntries(new URLSearchParams(search)) };
}

/** This view, with some of its query changed. */
export function changed(query) {
  const now = here();
  return `#/${now.path}${queryString({ ...now.query, ...query })}`;
}
