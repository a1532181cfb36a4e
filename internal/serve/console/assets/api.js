// Calls to the server. Paths are relative, so the console also works under a proxy's prefix.

/**
 * In protobuf's JSON a 64-bit number is a string, and a field that is zero or empty is absent.
 * @typedef {string | number | undefined} Int
 */

const answerMs = 60_000;

/** A call that failed. */
export class Failure extends Error {
  /**
   * @param {string} message
   * @param {number} status HTTP's, or 0 if no answer came
   * @param {string} [code] the server's name for the error
   */
  constructor(message, status, code = "") {
    super(message);
    this.status = status;
    this.code = code;
    /** What was asked for does not exist, or is not the user's to see. */
    this.gone = [401, 403, 404].includes(status);
    /** A change may have been made in spite of this. */
    this.unsure = status === 0 || status >= 500;
    /** The same call may succeed later. */
    this.passing = [0, 429, 502, 503, 504].includes(status);
  }
}

/**
 * Posts JSON, and throws a Failure unless that succeeds.
 * @param {string} path
 * @param {unknown} body
 * @param {AbortSignal} [signal]
 * @returns {Promise<any>} the answer, whose type the caller states
 */
export async function call(path, body, signal) {
  const headers = { "X-Oncelog-Console": "1", "Content-Type": "application/json" };
  const late = AbortSignal.timeout(answerMs);
  let response, reply;
  try {
    response = await fetch(path, { method: "POST", headers, body: JSON.stringify(body), signal: signal ? AbortSignal.any([signal, late]) : late });
    if (response.ok) return await response.json();
    reply = await response.json().catch(() => ({}));
  } catch (error) {
    throw signal?.aborted ? error : new Failure(late.aborted ? "The server did not answer in a minute." : "The server cannot be reached.", 0);
  }
  throw new Failure(reply.error ?? reply.message ?? `The server answered ${response.status}.`, response.status, response.headers.get("Oncelog-Error") ?? "");
}

/**
 * Calls a method of the API, such as "TopicService/ListTopics".
 * @param {string} method
 * @param {object} [body]
 * @param {AbortSignal} [signal]
 * @returns {Promise<any>}
 */
export const rpc = (method, body = {}, signal = undefined) => call(`oncelog.v1.${method}`, body, signal);

/** @param {string} topic @returns {string} */
export const recordsPath = (topic) => `v1/topics/${encodeURIComponent(topic)}/records`;

/** @param {string} text @returns {string} its UTF-8 bytes, in base64 */
export const toBase64 = (text) => btoa(Array.from(new TextEncoder().encode(text), (byte) => String.fromCharCode(byte)).join(""));

/** @param {string} base64 @returns {Uint8Array<ArrayBuffer>} */
export const fromBase64 = (base64) => Uint8Array.from(atob(base64), (c) => c.charCodeAt(0));
