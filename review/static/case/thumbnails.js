// Small pictures, each fetched when it first scrolls into view, and kept while the panels are drawn again.

import { element } from "../page/dom.js";
import { BACKGROUND, load } from "../server/images.js";

export class Thumbnails {
  #images = new Map();
  #observer = new IntersectionObserver((changes) => {
    for (const { target } of changes.filter((change) => change.isIntersecting)) this.#fetch(target);
  });

  /** `source` is the slide's file: a picture of it is made again once it has been found. */
  get(url, source) {
    const key = `${url}#${encodeURIComponent(source.toWellFormed())}`;
    if (!this.#images.has(key)) {
      this.#images.set(key, element("img", { alt: "", "data-url": key }));
      this.#observer.observe(this.#images.get(key));
    }
    return this.#images.get(key);
  }

  async #fetch(image) {
    // The viewer says why a slide's pictures fail.
    const source = await load(image.dataset.url, BACKGROUND, () => image.isConnected).catch(() => null);
    if (source === null) return;
    image.src = source;
    this.#observer.unobserve(image);
  }

  close() {
    this.#observer.disconnect();
  }
}
