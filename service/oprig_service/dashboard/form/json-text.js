// JSON that stays text. Parsing a job and writing it again would turn 1.0 into 1.

const TOKENS = /"(?:[^"\\]|\\.)*"|[{}[\],]/g;

/** The value, or undefined if the text is no JSON. */
export function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

export const isObject = (value) => Object.getPrototypeOf(value ?? 0) === Object.prototype;

/** Cuts a valid object into pairs of a name and its value's text. A repeated name stays so. */
export function members(text) {
  const pairs = [];
  let [depth, name, start] = [0];
  for (const { 0: token, index } of text.matchAll(TOKENS)) {
    if (depth === 1 && name === undefined && token.startsWith('"')) {
      [name, start] = [JSON.parse(token), text.indexOf(":", index + token.length) + 1];
    } else if (depth === 1 && name !== undefined && (token === "," || token === "}")) {
      pairs.push([name, text.slice(start, index).trim()]);
      name = undefined;
    }
    depth += { "{": 1, "[": 1, "}": -1, "]": -1 }[token] ?? 0;
  }
  return pairs;
}

const member = ([name, text]) => `${JSON.stringify(name)}: ${text}`;

export const objectOf = (pairs) => `{${pairs.map(member).join(", ")}}`;
export const linesOf = (pairs) => (pairs.length ? `{\n  ${pairs.map(member).join(",\n  ")}\n}` : "");
