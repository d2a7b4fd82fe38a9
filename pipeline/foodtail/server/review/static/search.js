// The dialog that searches the classes, or names a new one.

import { EXAMPLE_COUNT, createClassName, createElement, createExamples, getElement } from "./dom.js";

const MAX_MATCH_COUNT = 50;
const MIN_FUZZY_LENGTH = 4;

/** Return the lowercase words of `name`, without accents: `CrèmeBrûlée` gives creme, brulee. */
function splitWords(name) {
  const text = name.normalize("NFKD").replace(/[\u0300-\u036f]/g, "");
  const words = text.replace(/(\p{Ll})(\p{Lu})/gu, "$1 $2").toLowerCase().split(/[\s_-]+/);
  return words.filter(Boolean);
}

/** Return `word`, and `word` without each one of its characters. */
function listDeletions(word) {
  return [word, ...Array.from(word, (_, index) => word.slice(0, index) + word.slice(index + 1))];
}

/** Return the rank of the best way in which `words` match `queryWords`: 0 is equal, -1 is none. */
function rankMatch(queryWords, words) {
  const [query, name] = [queryWords.join(""), words.join("")];
  const differsByTypo = () => {
    const deletions = new Set(listDeletions(query));
    return [name, ...words].flatMap(listDeletions).some((variant) => deletions.has(variant));
  };
  return [
    () => name === query,
    () => name.startsWith(query),
    () => queryWords.every((prefix) => words.some((word) => word.startsWith(prefix))),
    () => name.includes(query),
    () => query.length >= MIN_FUZZY_LENGTH && differsByTypo(),
  ].findIndex((isMatch) => isMatch());
}

export class ClassSearch {
  #dialog = getElement("search");
  #input = getElement("query");
  #list = getElement("matches");
  #session;
  #onSelect;
  #classes = [];
  #options = []; // {label, isNew}
  #activeIndex = -1; // -1 is no option
  #prefersNewClass = false;
  #lastLabel = null;

  constructor(session, onSelect) {
    this.#session = session;
    this.#onSelect = onSelect;
    this.#input.addEventListener("input", () => this.#updateOptions());
    this.#input.addEventListener("keydown", (event) => this.#handleKey(event));
  }

  open({ prefersNewClass }) {
    this.#prefersNewClass = prefersNewClass;
    this.#classes = this.#session.listClasses().map((entry) => ({
      label: entry.label,
      names: [entry.label, entry.display_name, ...entry.other_names].filter(Boolean).map(splitWords),
    }));
    this.#input.value = "";
    this.#input.placeholder = prefersNewClass
      ? "Name of the new class"
      : `Search ${this.#classes.length} classes`;
    this.#updateOptions();
    this.#dialog.showModal();
  }

  #findMatches(queryWords) {
    if (!queryWords.length) {
      // Enter repeats the last choice, even if it is a new class whose save is in progress.
      const labels = new Set([this.#lastLabel, ...this.#classes.map(({ label }) => label)]);
      return this.#prefersNewClass ? [] : [...labels].filter(Boolean).map((label) => ({ label }));
    }
    return this.#classes
      .map(({ label, names }) => {
        const ranks = names.map((words) => rankMatch(queryWords, words));
        return { label, rank: Math.min(...ranks.filter((rank) => rank >= 0)) };
      })
      .filter(({ rank }) => rank < Infinity)
      .sort((a, b) => a.rank - b.rank || a.label.length - b.label.length);
  }

  #updateOptions() {
    const query = this.#input.value.trim();
    const matches = this.#findMatches(splitWords(query)).slice(0, MAX_MATCH_COUNT);
    this.#options = matches.map(({ label }) => ({ label, isNew: false }));
    if (query) {
      const hasEqualName = matches[0]?.rank === 0;
      const index = this.#prefersNewClass ? Number(hasEqualName) : matches.length;
      const isKnown = matches.some(({ label }) => label.toLowerCase() === query.toLowerCase());
      if (!isKnown) this.#options.splice(index, 0, { label: query, isNew: true });
    }
    const elements = this.#options.map(({ label, isNew }, index) =>
      createElement(
        "li",
        { id: `match-${index}`, role: "option", onclick: () => this.#selectOption(index) },
        createClassName(this.#session.getClass(label)),
        isNew && createElement("span", { className: "tag" }, "new class"),
      ),
    );
    this.#list.replaceChildren(...elements);
    this.#activateOption(query || this.#lastLabel ? 0 : -1);
  }

  #activateOption(index) {
    this.#activeIndex = index;
    for (const [other, element] of [...this.#list.children].entries()) {
      element.ariaSelected = String(other === index);
    }
    this.#list.children[index]?.scrollIntoView({ block: "nearest" });
    this.#input.setAttribute("aria-activedescendant", `match-${index}`);
    const option = this.#options[index];
    const digests = option && this.#session.listExamples(option.label, this.#session.item, EXAMPLE_COUNT);
    getElement("search-examples").replaceChildren(...(digests ? createExamples(digests) : []));
  }

  #selectOption(index) {
    if (!this.#options[index]) return;
    this.#lastLabel = this.#options[index].label;
    this.#dialog.close();
    this.#onSelect(this.#lastLabel);
  }

  #handleKey(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.isComposing || (!step && event.key !== "Enter")) return;
    event.preventDefault();
    event.stopPropagation();
    if (step) this.#activateOption(Math.max(0, Math.min(this.#activeIndex + step, this.#options.length - 1)));
    else this.#selectOption(this.#activeIndex);
  }
}
