// Stands in for any page while the service wants a token, so that the address is kept.

import { send, token } from "../api.js";
import { h } from "../dom.js";

const UNKNOWN = "This token is unknown or revoked.";

export default function signIn(visit) {
  let secret = "";
  let problem = null;

  async function onsubmit(event) {
    event.preventDefault();
    try {
      // No token has any other character, and a header could not carry one.
      if (!/^[!-~]+$/.test(secret)) throw new Error(UNKNOWN);
      await send("workers", { secret });
      token.set(secret);
      [secret, problem] = ["", null];
    } catch (error) {
      problem = error.status === 401 ? UNKNOWN : error.message;
    }
    await visit.refresh();
  }

  return () =>
    h("form.card.form.narrow", { onsubmit },
      h("h1", "Sign in"),
      h("p.quiet", "This service needs a token. Whoever runs it can make one with ",
        h("code", "oprig token create"), "."),
      h("div.field", h("label", { for: "token" }, "Token"),
        h("input", {
          id: "token",
          type: "password",
          value: secret,
          required: true,
          autocomplete: "current-password",
          "aria-invalid": problem && "true",
          "aria-describedby": "token-note",
          oninput: (event) => (secret = event.target.value.trim()),
        }),
        h("p", { id: "token-note", role: "status", class: problem ? "problem" : "hint" },
          problem ?? "It stays in this browser until you sign out.")),
      h("button.button.primary", "Sign in"));
}
