// Requests to the server.

const DECISION_TIMEOUT_MS = 20_000;

export class RequestError extends Error {
  constructor(message, status) {
    super(message);
    this.isConflict = status === 409;
  }
}

async function requestJson(url, options) {
  let response, body;
  try {
    response = await fetch(url, options);
    body = await response.text();
  } catch {
    throw new RequestError("The server does not respond. Run `foodtail review` again.");
  }
  const isJson = response.headers.get("Content-Type") === "application/json";
  const content = isJson && body ? JSON.parse(body) : null;
  if (response.ok) return content;
  const detail = typeof content?.detail === "string" ? content.detail : null;
  throw new RequestError(detail ?? `The server returned status ${response.status}.`, response.status);
}

export const fetchClasses = () => requestJson("api/classes");
export const fetchQueue = (name) => requestJson(`api/queues/${name}`);
export const getImageUrl = (digest, size) => `images/${size}/${digest}`;

/** Return the decisions and their revision, or null if `revision` is current. */
export function fetchDecisions(revision) {
  const signal = AbortSignal.timeout(DECISION_TIMEOUT_MS);
  return requestJson(`api/decisions?revision=${revision}`, { signal });
}

/** Save `changes` ({digest, expected, decision}), and return the stored decisions by digest. */
export function postDecisions(changes) {
  return requestJson("api/decisions", {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(changes),
    signal: AbortSignal.timeout(DECISION_TIMEOUT_MS),
  });
}
