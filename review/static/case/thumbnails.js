// Small pictures, each fetched when it first scrolls into view, and kept while the panels are drawn again.

import { element, fill } from "../page/dom.js";
import { BACKGROUND, load, VISIBLE } from "../server/images.js";

const RETRY_AFTER_MS = 3000;

export class Thumbnails {
  /** By owner, and then by address. An element can be in only one place on the page. */
  #frames = new Map();
  #observer = new IntersectionObserver((changes) => {
    for (const { target } of changes.filter((change) => change.isIntersecting)) this.#fetch(target);
  });

  /** `source` is the slide's file: a picture of it is made again once it has been found. */
  get(url, source, { owner = this } = {}) {
    const key = sourcedAddress(url, source);
    if (!this.#frames.has(owner)) this.#frames.set(owner, new Map());
    const frames = this.#frames.get(owner);
    if (!frames.has(key)) {
      frames.set(key, element("span.thumbnail", { "data-url": key }));
      this.#observer.observe(frames.get(key));
    }
    return frames.get(key);
  }

  async #fetch(frame) {
    const priority = frame.closest(".contact-sheet") ? VISIBLE : BACKGROUND;
    try {
      const image = await load(frame.dataset.url, priority, () => frame.isConnected);
      if (image === null || frame.hasChildNodes()) return;
      frame.append(image.parentNode ? image.cloneNode() : image);
      frame.classList.remove("failed");
      frame.removeAttribute("title");
      this.#observer.unobserve(frame);
    } catch (error) {
      frame.classList.add("failed");
      frame.title = error.message;
      // Observed anew, it is fetched again if it is still in view.
      this.#observer.unobserve(frame);
      setTimeout(() => this.#observer.observe(frame), RETRY_AFTER_MS);
    }
  }

  /** The pictures are let go, for the next page to use. */
  close() {
    this.#observer.disconnect();
    for (const frame of [...this.#frames.values()].flatMap((frames) => [...frames.values()])) fill(frame);
  }
}

/** The address under which a picture of the file at `source` is kept. */
export function sourcedAddress(url, source) {
  return `${url}#${encodeURIComponent(source.toWellFormed())}`;
}
