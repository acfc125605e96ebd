// Talking to the server: the token, replies that fail, and asking again for what has changed.

import { askForToken } from "../page/dialogs.js";
import { element } from "../page/dom.js";

const TIMEOUT_MS = 30_000;
const POLL_EVERY_MS = 2000;

export class RequestFailed extends Error {
  /** `status` is undefined where no reply came. */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** A path with its query. Parameters with no value are left out. */
export function address(path, parameters) {
  const given = Object.entries(parameters).filter(([, value]) => value !== null && value !== undefined);
  return `${path}?${new URLSearchParams(given)}`;
}

async function send(url, options) {
  try {
    const reply = await fetch(url, { signal: AbortSignal.timeout(TIMEOUT_MS), ...options });
    return { status: reply.status, body: await reply.blob() };
  } catch {
    throw new RequestFailed("The server did not answer.");
  }
}

async function failure({ status, body }) {
  try {
    return new RequestFailed(JSON.parse(await body.text()).error, status);
  } catch {
    return new RequestFailed(`The server answered with status ${status}.`, status);
  }
}

let signingIn = null;

async function giveToken(token) {
  if (!/^[!-~]+$/.test(token)) throw new RequestFailed("That is not the token.");
  const reply = await send("/api/session", { method: "POST", headers: { Authorization: `Bearer ${token}` } });
  if (reply.status === 401) throw new RequestFailed("That is not the token.");
  if (reply.status !== 200) throw await failure(reply);
}

/** The reply's body, as a Blob. If the server wants the token, it is asked for, once for all that wait. */
export async function request(url, options) {
  let reply = await send(url, options);
  if (reply.status === 401) {
    signingIn ??= askForToken(giveToken).finally(() => (signingIn = null));
    await signingIn;
    reply = await send(url, options);
  }
  if (reply.status !== 200) throw await failure(reply);
  return reply.body;
}

export async function requestJson(url, options) {
  const body = await request(url, options);
  return JSON.parse(await body.text());
}

const lostContact = element("div.alert");

/** Calls `ask` now and every two seconds, and says so on the page while it fails. */
export class Poller {
  #ask;
  #timer;
  #isStopped = false;

  constructor(ask) {
    this.#ask = ask;
  }

  async poll() {
    try {
      await this.#ask();
      lostContact.remove();
    } catch (error) {
      if (!(error instanceof RequestFailed)) throw error;
      if (this.#isStopped) return;
      lostContact.textContent = `${error.message} What is shown may be out of date.`;
      document.getElementById("alerts").prepend(lostContact);
    } finally {
      clearTimeout(this.#timer);
      if (!this.#isStopped) this.#timer = setTimeout(() => this.poll(), POLL_EVERY_MS);
    }
  }

  stop() {
    this.#isStopped = true;
    clearTimeout(this.#timer);
    lostContact.remove();
  }
}
