// DOM construction. Text only ever becomes text nodes, so a name cannot inject markup.

import { getImageUrl } from "./api.js";

export const EXAMPLE_COUNT = 4;

export const getElement = (id) => document.getElementById(id);

export function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

export function createImage(digest, size, alt = "") {
  const image = createElement("img", { src: getImageUrl(digest, size), alt, draggable: false });
  image.onerror = () => {
    const text = size === "large" ? "This file is missing or was modified." : "Unavailable";
    image.replaceWith(createElement("span", { className: "placeholder" }, text));
  };
  return image;
}

/** Return a class's display name, followed by its label if that differs. */
export function createClassName({ label, display_name: displayName }) {
  const suffix = displayName && displayName !== label && createElement("small", {}, label);
  return createElement("bdi", { className: "class-name", title: label }, displayName || label, suffix);
}

export function createExamples(digests) {
  if (!digests.length) return [createElement("small", {}, "No example images")];
  return digests.map((digest) => createImage(digest, "small"));
}
