// Render a Session.

import { getImageUrl } from "./api.js";
import { EXAMPLE_COUNT, createClassName, createElement, createExamples, createImage, getElement } from "./dom.js";

const PRELOADED_ITEM_COUNT = 2;
const QUEUE_TEXTS = {
  wrong_labels: ["Wrong labels", "This image may belong to another class. Is its label right?"],
  off_topic: ["Off-topic", "This image resembles none of the classes. Does it belong in the data set?"],
  two_labels: ["Two labels", "One image is under two labels. Which is right?"],
  test_mistakes: [
    "Test mistakes",
    "The model gets this test image wrong. Keep it if the label is right, however hard it is.",
  ],
  unlabelled: ["Label next", "Which class is this?"],
};
const REASON_TEXTS = {
  unknown_dish: "This looks like a dish that has no class.",
  rare_class: "This may belong to a rare class.",
  uncertain: "The model is uncertain about this image.",
  diverse: "This image differs from those that are labelled.",
};
const GROUP_TEXT = "These look like one dish that has no class. ↓ and Space deselect any that differ.";

let preloadedImages = []; // referenced, so that their requests are not cancelled

/** `runCommand(name, ...parameters)` is called for clicks. */
export function renderSession(session, runCommand) {
  const { item, queue, status } = session;
  renderQueues(session, runCommand);
  getElement("status").textContent = status.text;
  getElement("status").classList.toggle("error", status.isError);
  const lostCount = session.lostDigests.length;
  getElement("lost").hidden = !lostCount;
  getElement("lost-message").textContent =
    `corrections.csv no longer has ${lostCount} of this page's decisions. ` +
    "A spreadsheet may have saved an older copy.";

  getElement("empty").hidden = Boolean(item);
  for (const id of ["heading", "viewer", "choices"]) getElement(id).hidden = !item;
  if (!item) return renderEmptyQueue(session);

  const isGroup = item.reason && item.images.length > 1;
  getElement("question").textContent = isGroup
    ? GROUP_TEXT
    : (REASON_TEXTS[item.reason] ?? QUEUE_TEXTS[queue.name][1]);
  getElement("position").textContent = `${formatCount(queue.index + 1)} of ${formatCount(queue.items.length)}`;
  getElement("keep-title").textContent = item.images[0].label ? "Keep" : "Leave unlabelled";
  renderImages(session, isGroup, runCommand);
  getElement("choices").replaceChildren(
    ...session.listChoices(item).map((choice) => createChoice(session, choice, runCommand)),
  );
  preloadNextItems(session);
}

const formatCount = (count) => count.toLocaleString("en");

function renderQueues(session, runCommand) {
  const tabs = session.queues.map((queue) => {
    const count = queue.items ? formatCount(session.countPending(queue)) : queue.error ? "!" : "…";
    return createElement(
      "button",
      {
        id: queue.name,
        ariaCurrent: String(queue === session.queue),
        onclick: () => runCommand("openQueue", queue),
      },
      QUEUE_TEXTS[queue.name][0],
      createElement("span", { className: "count" }, count),
    );
  });
  getElement("queues").replaceChildren(...tabs);
  const itemCount = session.queue.items?.length ?? 0;
  const decidedCount = itemCount - session.countPending(session.queue);
  getElement("progress").value = itemCount && decidedCount / itemCount;
}

function renderEmptyQueue(session) {
  const { queue } = session;
  const [heading, paragraph] = getElement("empty").children;
  const skippedCount = session.countPending(queue);
  const hasPending = session.queues.some((other) => !other.error && (!other.items || session.countPending(other)));
  const nextStep = hasPending ? "Q opens the next queue." : "Run `dvc repro` to apply the decisions.";
  let texts = [queue.items?.length ? "Every item is decided" : "This queue is empty", nextStep];
  if (queue.error) texts = ["This queue is unavailable", queue.error];
  else if (!queue.items) texts = ["Loading…", "The other queues are usable meanwhile."];
  else if (queue.name === "unlabelled" && !queue.items.length) {
    texts[1] = `It lists the undecided images of data.unlabelled in params.yaml. ${nextStep}`;
  } else if (skippedCount) {
    texts = ["End of the queue", `${formatCount(skippedCount)} skipped. S returns to the first. ${nextStep}`];
  }
  [heading.textContent, paragraph.textContent] = texts;
}

function renderImages(session, isGroup, runCommand) {
  const { images } = session.item;
  const createFigure = (index, size) => {
    const { digest, path, label, split } = images[index];
    const decision = session.decisions.get(digest);
    const figure = createElement(
      "figure",
      { onclick: () => runCommand("toggleSelection", index) },
      createImage(digest, size, path),
      decision && createElement("bdi", { className: "decision" }, session.describeDecision(decision)),
    );
    figure.classList.toggle("deselected", !session.selection.has(digest));
    figure.classList.toggle("focused", images.length > 1 && index === session.focusIndex);
    if (size === "small") figure.firstChild.loading = "lazy";
    else figure.append(createCaption(label && session.getClass(label), split, path));
    return figure;
  };
  const indices = [...images.keys()];
  const largeIndices = isGroup ? [session.focusIndex] : indices;
  getElement("large-images").replaceChildren(...largeIndices.map((index) => createFigure(index, "large")));
  const thumbnails = getElement("thumbnails");
  thumbnails.replaceChildren(...(isGroup ? indices : []).map((index) => createFigure(index, "small")));
  thumbnails.querySelector(".focused")?.scrollIntoView({ block: "nearest" });
  if (isGroup) {
    getElement("position").prepend(`${session.selection.size} of ${images.length} images selected · `);
  }
}

function createCaption(classEntry, split, path) {
  return createElement(
    "figcaption",
    {},
    classEntry && createClassName(classEntry),
    createElement("span", { className: "tag" }, split),
    createElement("small", { className: "path", title: path }, createElement("bdi", {}, path)),
  );
}

function createChoice(session, { label, key, isCurrent, probability }, runCommand) {
  const hasProbability = probability !== undefined;
  const title = createElement(
    "span",
    { className: "choice-title" },
    createElement("kbd", {}, key),
    createClassName(session.getClass(label)),
    isCurrent && createElement("span", { className: "tag" }, "current label"),
    hasProbability && createElement("meter", { value: probability, ariaHidden: "true" }),
    hasProbability && createElement("span", { className: "probability" }, `${Math.round(100 * probability)}%`),
  );
  const examples = createExamples(session.listExamples(label, session.item, EXAMPLE_COUNT));
  return createElement(
    "button",
    { className: isCurrent ? "choice current" : "choice", onclick: () => runCommand("choose", key) },
    title,
    createElement("span", { className: "examples" }, ...examples),
  );
}

function preloadNextItems(session) {
  const { queue, item, focusIndex } = session;
  const urls = [getImageUrl((item.images[focusIndex + 1] ?? item.images[0]).digest, "large")];
  let { index } = queue;
  for (let count = 0; count < PRELOADED_ITEM_COUNT; count++) {
    index = session.findPendingIndex(queue, index + 1);
    const next = queue.items[index];
    if (!next) break;
    const examples = session
      .listChoices(next)
      .flatMap(({ label }) => session.listExamples(label, next, EXAMPLE_COUNT));
    urls.push(...next.images.slice(0, 2).map(({ digest }) => getImageUrl(digest, "large")));
    urls.push(...examples.map((digest) => getImageUrl(digest, "small")));
  }
  preloadedImages = urls.map((src) => createElement("img", { fetchPriority: "low", src }));
}
