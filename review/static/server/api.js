// Talking to the server: signing in, replies that fail, and asking again for what has changed.

import { askForToken, dialog } from "../page/dialogs.js";
import { element, fill } from "../page/dom.js";

export const TIMEOUT_MS = 30_000;
const POLL_EVERY_MS = 2000;
const RETRY_AFTER_MS = 1000;
/** The page says that it may be out of date when an answer takes longer. */
const PATIENCE_MS = 4000;
/** What a proxy answers for a server that does not. */
const GATEWAY_STATUSES = [502, 504];

export class RequestFailed extends Error {
  /** `status` is undefined where no reply came. */
  constructor(message, status) {
    super(message);
    this.status = status;
  }

  /** Whether the server heard it, and said no. Otherwise nobody knows what became of it. */
  get isRefusal() {
    return this.status < 500 && ![401, 408, 429].includes(this.status);
  }

  get isOutage() {
    return this.status === undefined || GATEWAY_STATUSES.includes(this.status);
  }
}

/** A path with its query. Parameters with no value are left out. */
export function address(path, parameters) {
  const given = Object.entries(parameters).filter(([, value]) => value !== null && value !== undefined);
  return `${path}?${new URLSearchParams(given)}`;
}

async function send(url, { timeoutMs = TIMEOUT_MS, ...options } = {}) {
  try {
    const reply = await fetch(url, { signal: AbortSignal.timeout(timeoutMs), ...options });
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

/** Whether a provider signs people in, and who is signed in. Null until `findOutWho` has heard. */
export let me = null;

export async function findOutWho() {
  const reply = await send("/api/me");
  if (reply.status !== 200) throw await failure(reply);
  me = JSON.parse(await reply.body.text());
}

/** Take the token out of the link that the server printed, so that it stays out of the history and of bookmarks. */
export async function useTokenInLink() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  const token = parameters.get("token");
  if (token === null) return;
  parameters.delete("token");
  history.replaceState(null, "", `#${parameters}`);
  // If it fails, the first request asks for the token.
  await giveToken(token).catch(() => {});
}

async function signIn() {
  if (!me) await findOutWho();
  if (!me.has_provider) return askForToken(giveToken);
  const leave = () => {
    location.assign(address("/auth/sign-in", { page: location.hash.slice(1) }));
    return new Promise(() => {});
  };
  if (!me.person) return leave();
  const body = element("p", null, "Decisions that were not saved yet are kept, and saved once you are back.");
  return dialog({
    title: "Your sign-in has ended",
    body,
    confirm: "Sign in again",
    onConfirm: leave,
    canCancel: false,
  });
}

/** The reply's body, as a Blob. If the server wants to know who asks, that is found out once for all that wait. */
export async function request(url, options) {
  let reply = await send(url, options);
  if (reply.status === 401) {
    signingIn ??= signIn().finally(() => (signingIn = null));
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

/** Resolves when it is time to try again. */
export function pause() {
  return new Promise((resolve) => setTimeout(resolve, RETRY_AFTER_MS));
}

/** As `request`, but an outage only delays it, for as long as `isWanted` says that it is. */
export async function requestPatiently(url, isWanted) {
  while (true) {
    try {
      return await request(url);
    } catch (error) {
      if (!error.isOutage || !isWanted()) throw error;
      await pause();
    }
  }
}

const lostContact = document.getElementById("lost-contact");

/** Calls `ask` now and every two seconds, and says so on the page while it fails or hangs. */
export class Poller {
  #ask;
  #timer;
  #isStopped = false;

  constructor(ask) {
    this.#ask = ask;
  }

  async poll() {
    const lateness = setTimeout(() => !signingIn && this.#warn("The server has not answered."), PATIENCE_MS);
    try {
      await this.#ask();
      fill(lostContact);
    } catch (error) {
      if (!(error instanceof RequestFailed)) throw error;
      this.#warn(error.message);
    } finally {
      clearTimeout(lateness);
      clearTimeout(this.#timer);
      if (!this.#isStopped) this.#timer = setTimeout(() => this.poll(), POLL_EVERY_MS);
    }
  }

  #warn(cause) {
    if (!this.#isStopped) fill(lostContact, element("div.alert", null, `${cause} What is shown may be out of date.`));
  }

  stop() {
    this.#isStopped = true;
    clearTimeout(this.#timer);
    fill(lostContact);
  }
}
