// What has been typed belongs to its step in the browser's history, so Back and reload keep it.

const key = () => history.state?.form;

export const draft = {
  get: () => JSON.parse(sessionStorage.getItem(key()) ?? "null"),
  set(state) {
    if (!key()) history.replaceState({ ...history.state, form: `oprig.form.${Math.random()}` }, "");
    try {
      sessionStorage.setItem(key(), JSON.stringify(state));
    } catch {
      // A job can be larger than the storage. An older draft must not come back in its place.
      sessionStorage.removeItem(key());
    }
  },
};
