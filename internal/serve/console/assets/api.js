// Calls to the server. Paths are relative, so the console also works under a proxy's prefix.

/**
 * In protobuf's JSON a 64-bit number is a string, and a field that is zero or empty is absent.
 * @typedef {string | number | undefined} Int
 */

/** A call that failed. Its status is HTTP's, or 0 if the server was not reached. */
export class Failure extends Error {
  /** @param {string} message @param {number} status */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/**
 * Sends a request, and throws a Failure unless it succeeds. A missing login also raises the event "logged-out".
 * @param {string} path
 * @param {{body?: unknown, signal?: AbortSignal}} [options] with a body it is a POST of JSON
 * @returns {Promise<Response>}
 */
export async function request(path, { body, signal } = {}) {
  const headers = { "X-Oncelog-Console": "1", ...(body !== undefined && { "Content-Type": "application/json" }) };
  let response;
  try {
    response = await fetch(path, { method: body === undefined ? "GET" : "POST", headers, body: JSON.stringify(body), signal });
  } catch (error) {
    throw signal?.aborted ? error : new Failure("The server cannot be reached. Check that it is running.", 0);
  }
  if (response.ok) return response;
  if (response.status === 401) dispatchEvent(new Event("logged-out"));
  const reply = await response.json().catch(() => ({}));
  throw new Failure(reply.error ?? reply.message ?? `The server answered ${response.status}.`, response.status);
}

/**
 * Calls a method of the API, such as "TopicService/ListTopics".
 * @param {string} method
 * @param {object} [body]
 * @param {AbortSignal} [signal]
 * @returns {Promise<any>} the response message, whose type the caller states
 */
export async function rpc(method, body = {}, signal = undefined) {
  return (await request(`oncelog.v1.${method}`, { body, signal })).json();
}

/**
 * Yields the lines of a response as they arrive, several at a time.
 * @param {Response} response
 * @returns {AsyncGenerator<string[], void>}
 */
export async function* lines(response) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk = await reader?.read(); chunk && !chunk.done; chunk = await reader?.read()) {
    const whole = chunk.value.split("\n");
    whole[0] = rest + whole[0];
    rest = whole.pop() ?? "";
    if (whole.length > 0) yield whole;
  }
}

/** @param {string} topic @returns {string} */
export const recordsPath = (topic) => `v1/topics/${encodeURIComponent(topic)}/records`;

/** @param {string} text @returns {string} its UTF-8 bytes, in base64 */
export const toBase64 = (text) => btoa(Array.from(new TextEncoder().encode(text), (byte) => String.fromCharCode(byte)).join(""));

/** @param {string} base64 @returns {Uint8Array} */
export const fromBase64 = (base64) => Uint8Array.from(atob(base64), (c) => c.charCodeAt(0));
