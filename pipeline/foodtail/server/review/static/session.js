// The page's state, and the commands that change it. A decision counts once the server stores it.

import { fetchDecisions, postDecisions } from "./api.js";

const QUEUE_NAMES = ["wrong_labels", "off_topic", "two_labels", "test_mistakes", "unlabelled"];

export class Session {
  /** `items` is null until loaded. `index` equals its length at the end of the queue. */
  queues = QUEUE_NAMES.map((name) => ({ name, items: null, error: "", index: 0 }));
  queue = this.queues[0];
  decisions = new Map(); // by digest, as in corrections.csv
  selection = new Set(); // the digests of the current item that a decision applies to
  focusIndex = 0;
  status = { text: "", isError: false };
  #classes = new Map();
  #revision = "";
  #expected = new Map(); // the current item's decisions when it was opened
  #saved = new Map(); // this page's decisions, to detect their removal from the file
  #history = [];

  get item() {
    return this.queue.items?.[this.queue.index];
  }

  /** The digests whose decisions this page saved, and that the file no longer has. */
  get lostDigests() {
    return [...this.#saved.keys()].filter((digest) => !this.decisions.has(digest));
  }

  setClasses(classes) {
    this.#classes = new Map(classes.map((entry) => [entry.label, entry]));
  }

  getClass(label) {
    return this.#classes.get(label) ?? { label, display_name: "", other_names: [], examples: [] };
  }

  /** Return the project's classes, and those that decisions declare. */
  listClasses() {
    const labels = new Set(this.#classes.keys());
    for (const { action, label } of this.decisions.values()) {
      if (action === "new_class") labels.add(label);
    }
    return [...labels].map((label) => this.getClass(label));
  }

  /** Return up to `count` digests of images that have the class `label` and are not in `item`. */
  listExamples(label, item, count) {
    const digests = new Set(
      this.getClass(label).examples.filter(
        (digest) => (this.decisions.get(digest)?.action ?? "keep") === "keep",
      ),
    );
    for (const [digest, decision] of this.decisions) {
      if (decision.label === label) digests.add(digest);
    }
    for (const { digest } of item?.images ?? []) digests.delete(digest);
    return [...digests].slice(0, count);
  }

  /** Return the classes in question. A single image's own label has the key K, others a digit. */
  listChoices(item) {
    const ownLabels = new Set(item.images.map((image) => image.label).filter(Boolean));
    const probabilities = new Map(item.guesses.map((guess) => [guess.label, guess.probability]));
    let number = 0;
    return [...new Set([...ownLabels, ...probabilities.keys()])].map((label) => ({
      label,
      key: ownLabels.has(label) && ownLabels.size === 1 ? "K" : String(++number),
      isCurrent: ownLabels.has(label),
      probability: probabilities.get(label),
    }));
  }

  isPending(item) {
    return item.images.some((image) => !this.decisions.has(image.digest));
  }

  countPending(queue) {
    return queue.items?.filter((item) => this.isPending(item)).length ?? 0;
  }

  /** Return the index of the first pending item from `start`, or the length of `queue`. */
  findPendingIndex(queue, start) {
    const items = queue.items ?? [];
    let index = start;
    while (index < items.length && !this.isPending(items[index])) index++;
    return Math.min(index, items.length);
  }

  openItem(queue, index) {
    this.queue = queue;
    queue.index = Math.max(0, Math.min(index, queue.items?.length ?? 0));
    const digests = this.item?.images.map((image) => image.digest) ?? [];
    const undecided = digests.filter((digest) => !this.decisions.has(digest));
    this.selection = new Set(undecided.length ? undecided : digests);
    this.focusIndex = Math.max(0, digests.indexOf(undecided[0]));
    this.#expected = new Map(digests.map((digest) => [digest, this.decisions.get(digest) ?? null]));
  }

  /** Open `queue` at its next pending item, wrapping around to those that were skipped. */
  openQueue(queue) {
    const index = this.findPendingIndex(queue, queue.index);
    this.openItem(queue, index < queue.items?.length ? index : this.findPendingIndex(queue, 0));
  }

  cycleQueue(step) {
    this.openQueue(this.queues.at((this.queues.indexOf(this.queue) + step) % this.queues.length));
  }

  moveFocus(step) {
    const count = this.item?.images.length ?? 1;
    this.focusIndex = (this.focusIndex + step + count) % count;
  }

  toggleSelection(index = this.focusIndex) {
    if (!(this.item?.images.length > 1)) return;
    const { digest } = this.item.images[index];
    this.focusIndex = index;
    if (!this.selection.delete(digest)) this.selection.add(digest);
  }

  skip() {
    const { queue } = this;
    if (!this.item) return this.openQueue(queue);
    this.#history.push({ queue, index: queue.index, changes: [] });
    this.openItem(queue, this.findPendingIndex(queue, queue.index + 1));
    this.setStatus("Skipped.");
  }

  async keep() {
    const images = this.item?.images ?? [];
    if (images.length > 1 && images.every(({ digest }) => digest === images[0].digest)) {
      throw new Error("These files are identical, and cannot keep two labels. Choose one.");
    }
    // Assigning an image's own label also corrects an identical file that has another label.
    await this.#decideEach(({ label }) => ({ action: label ? "relabel" : "keep", label }));
  }

  async choose(key) {
    const choice = this.item && this.listChoices(this.item).find((choice) => choice.key === key);
    if (choice) await this.decide("relabel", choice.label);
  }

  async decide(action, label = null) {
    await this.#decideEach(() => ({ action, label }));
  }

  /** Save `getDecision(image)` for each selected image, and open the next pending item. */
  async #decideEach(getDecision) {
    if (!this.item) return;
    if (!this.selection.size) throw new Error("No image is selected. Space selects one.");
    const { queue } = this;
    const changes = [...this.selection].map((digest) => ({
      digest,
      expected: this.#expected.get(digest),
      decision: getDecision(this.item.images.find((image) => image.digest === digest)),
    }));
    const stored = await this.#saveChanges(changes);
    this.#history.push({
      queue,
      index: queue.index,
      changes: changes.map(({ digest, expected }) => ({
        digest,
        expected: stored[digest],
        decision: expected,
      })),
    });
    const decisions = Object.values(stored);
    const subject = decisions.length > 1 ? ` (${decisions.length} images)` : "";
    const decision = decisions.find((decision) => decision.label) ?? decisions[0];
    this.setStatus(`Saved: ${this.describeDecision(decision)}${subject}.`);
    this.openItem(queue, this.findPendingIndex(queue, queue.index));
  }

  async undo() {
    const entry = this.#history.at(-1);
    if (!entry) return this.setStatus("Nothing to undo.");
    try {
      if (entry.changes.length) await this.#saveChanges(entry.changes);
    } catch (error) {
      if (error.isConflict) this.#history.pop(); // it can never succeed
      throw error;
    }
    this.#history.pop();
    this.openItem(entry.queue, entry.index);
    this.setStatus("Undone.");
  }

  async restoreLost() {
    const changes = this.lostDigests.map((digest) => ({
      digest,
      expected: null,
      decision: this.#saved.get(digest),
    }));
    await this.#saveChanges(changes);
    this.setStatus("Restored.");
  }

  dismissLost() {
    for (const digest of this.lostDigests) this.#saved.delete(digest);
  }

  /** Load the decisions, and return whether the file changed since the last call. */
  async synchronize() {
    const content = await fetchDecisions(this.#revision);
    if (content) {
      this.#revision = content.revision;
      this.decisions = new Map(Object.entries(content.decisions));
    }
    return Boolean(content);
  }

  describeDecision({ action, label }) {
    const name = label && (this.getClass(label).display_name || label);
    return { keep: "kept", exclude: "excluded", new_class: `${name}, a new class` }[action] ?? name;
  }

  setStatus(text, isError = false) {
    this.status = { text, isError };
  }

  async #saveChanges(changes) {
    this.#revision = ""; // `decisions` will no longer be those of that revision
    let stored;
    try {
      stored = await postDecisions(changes);
    } catch (error) {
      if (error.isConflict) {
        await this.synchronize();
        this.openItem(this.queue, this.queue.index);
      }
      error.message = `Not saved. ${error.message}`;
      throw error;
    }
    for (const [digest, decision] of Object.entries(stored)) {
      for (const decisions of [this.decisions, this.#saved]) {
        if (decision) decisions.set(digest, decision);
        else decisions.delete(digest);
      }
    }
    return stored;
  }
}
