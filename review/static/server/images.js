// Fetching pictures, the most urgent first, and keeping the latest in memory.

import { RequestFailed, requestPatiently, TIMEOUT_MS } from "./api.js";

export const VISIBLE = 0;
export const NEXT = 1;
export const BACKGROUND = 2;

// A browser has six connections to a server. Some stay free, so that a decision never waits behind tiles.
const MAX_AT_ONCE = { [VISIBLE]: 4, [NEXT]: 2, [BACKGROUND]: 1 };
const MAX_KEPT = 800;

/** By address, least recently used first. */
const kept = new Map();
const waiting = new Set();
let underWay = 0;

/** Resolves to the one `img` of this address; or to null, if by its turn `isWanted` says that it no longer is. */
export function load(url, priority, isWanted = () => true) {
  let job = kept.get(url);
  if (!job) {
    job = { url, priority, wantedChecks: [] };
    job.promise = new Promise((resolve, reject) => Object.assign(job, { resolve, reject }));
    waiting.add(job);
  }
  if (!job.image) job.wantedChecks.push(isWanted);
  if (waiting.has(job)) {
    job.priority = Math.min(job.priority, priority);
    queueMicrotask(startMore);
  }
  kept.delete(url);
  kept.set(url, job);
  forgetOldest();
  return job.promise;
}

export function isAtHand(url) {
  return Boolean(kept.get(url)?.image);
}

function forgetOldest() {
  for (const [url, job] of kept) {
    if (kept.size <= MAX_KEPT) return;
    if (job.image) kept.delete(url);
  }
}

function isStillWanted(job) {
  return job.wantedChecks.some((isWanted) => isWanted());
}

function startMore() {
  for (const job of [...waiting].sort((one, other) => one.priority - other.priority)) {
    if (!isStillWanted(job)) {
      waiting.delete(job);
      kept.delete(job.url);
      job.resolve(null);
    } else if (underWay < MAX_AT_ONCE[job.priority]) {
      waiting.delete(job);
      run(job);
    }
  }
}

async function run(job) {
  underWay += 1;
  try {
    job.image = await fetchImage(job.url).catch(() => fetchAgain(job));
    job.wantedChecks = [];
    job.resolve(job.image);
  } catch (error) {
    kept.delete(job.url);
    job.reject(error);
  }
  underWay -= 1;
  startMore();
}

function fetchImage(url) {
  const image = Object.assign(new Image(), { alt: "", draggable: false, src: url });
  // With no address, it fails.
  const lateness = setTimeout(() => (image.src = ""), TIMEOUT_MS);
  return new Promise((resolve, reject) => {
    image.onload = () => resolve(image);
    image.onerror = () => reject(new RequestFailed("The picture did not arrive whole."));
  }).finally(() => clearTimeout(lateness));
}

/** An `img` does not say why it failed. A request does, and it waits out an outage or a sign-in. */
async function fetchAgain(job) {
  await requestPatiently(job.url, () => isStillWanted(job));
  return fetchImage(job.url);
}
