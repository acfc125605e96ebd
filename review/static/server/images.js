// Fetching pictures, the most urgent first, and keeping the latest in memory.

import { requestPatiently } from "./api.js";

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

/** Resolves to an address for an image's `src`; or to null, if by its turn `isWanted` says that it no longer is. */
export function load(url, priority, isWanted = () => true) {
  let job = kept.get(url);
  if (!job) {
    job = { url, priority, wantedChecks: [] };
    job.promise = new Promise((resolve, reject) => Object.assign(job, { resolve, reject }));
    waiting.add(job);
  }
  if (!job.source) job.wantedChecks.push(isWanted);
  if (waiting.has(job)) {
    job.priority = Math.min(job.priority, priority);
    queueMicrotask(startMore);
  }
  kept.delete(url);
  kept.set(url, job);
  forgetOldest();
  return job.promise;
}

/** Resolves to a decoded image. */
export async function loadImage(url, priority) {
  const image = new Image();
  image.src = await load(url, priority);
  await image.decode();
  return image;
}

function forgetOldest() {
  for (const [url, job] of kept) {
    if (kept.size <= MAX_KEPT) return;
    if (!job.source) continue;
    URL.revokeObjectURL(job.source);
    kept.delete(url);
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
    job.source = URL.createObjectURL(await requestPatiently(job.url, () => isStillWanted(job)));
    job.wantedChecks = [];
    job.resolve(job.source);
  } catch (error) {
    kept.delete(job.url);
    job.reject(error);
  }
  underWay -= 1;
  startMore();
}
