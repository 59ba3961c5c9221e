// Stands in for any page while the service wants a token, so that the address is kept.

import { Unreachable, get, token } from "../api.js";
import { h } from "../dom.js";
import { prose } from "../widgets.js";

const UNKNOWN = "This token is unknown or revoked.";
const REVOKED = "The token that you signed in with has been revoked, or this service no longer knows it.";

export default function signIn(visit) {
  let secret = "";
  let problem = null;

  async function onsubmit(event) {
    event.preventDefault();
    try {
      // No token has any other character, and a header could not carry one.
      if (!/^[!-~]+$/.test(secret)) throw new Error(UNKNOWN);
      const { name, roles, grants } = await get("views/me", {}, { secret });
      if (!grants.includes("read")) {
        throw new Error(`The token ${name} has the role \`${roles}\`, and looking needs \`read\`.`);
      }
      token.set(secret);
      [secret, problem] = ["", null];
    } catch (error) {
      // The banner says that the service is unreachable, for as long as it is.
      problem = error instanceof Unreachable ? null : error.status === 401 ? UNKNOWN : error.message;
    }
    await visit.tokenChanged();
  }

  function oninput(event) {
    [secret, problem] = [event.target.value.trim(), null];
    visit.draw();
  }

  return () =>
    h("form.card.form.narrow", { onsubmit },
      h("h1", "Sign in"),
      token.get() && h("p.problem", REVOKED),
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
          oninput,
        }),
        h("p", { id: "token-note", role: "status", class: problem ? "problem" : "hint" },
          prose(problem ?? "It stays in this browser until you sign out."))),
      h("button.button.primary", "Sign in"));
}
