// Whose token this is, and what it may do.

import { get, token } from "./api.js";

let known = {};

export const caller = () => (known.secret === token.get() ? known.me : undefined);

/** Until the service has said otherwise, everything is offered. */
export const may = (grant) => caller()?.grants.includes(grant) ?? true;

export async function identify() {
  const secret = token.get();
  if (!caller()) known = { secret, me: await get("views/me") };
}
