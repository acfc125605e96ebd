// Small pictures, each fetched when it first scrolls into view, and kept while the panels are drawn again.

import { element } from "../page/dom.js";
import { BACKGROUND, load, VISIBLE } from "../server/images.js";

export class Thumbnails {
  /** By owner, and then by address. An image can be in only one place on the page. */
  #images = new Map();
  #observer = new IntersectionObserver((changes) => {
    for (const { target } of changes.filter((change) => change.isIntersecting)) this.#fetch(target);
  });

  /** `source` is the slide's file: a picture of it is made again once it has been found. */
  get(url, source, { owner = this } = {}) {
    const key = sourcedAddress(url, source);
    if (!this.#images.has(owner)) this.#images.set(owner, new Map());
    const images = this.#images.get(owner);
    if (!images.has(key)) {
      images.set(key, element("img", { alt: "", "data-url": key }));
      this.#observer.observe(images.get(key));
    }
    return images.get(key);
  }

  async #fetch(image) {
    const priority = image.closest(".contact-sheet") ? VISIBLE : BACKGROUND;
    try {
      const source = await load(image.dataset.url, priority, () => image.isConnected);
      if (source === null) return;
      image.src = source;
      this.#observer.unobserve(image);
    } catch (error) {
      image.classList.add("failed");
      image.title = error.message;
    }
  }

  close() {
    this.#observer.disconnect();
  }
}

/** The address under which a picture of the file at `source` is kept. */
export function sourcedAddress(url, source) {
  return `${url}#${encodeURIComponent(source.toWellFormed())}`;
}
