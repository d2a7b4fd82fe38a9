// Loading, key bindings, and the serial execution of commands.

import { fetchClasses, fetchQueue } from "./api.js";
import { getElement } from "./dom.js";
import { ClassSearch } from "./search.js";
import { Session } from "./session.js";
import { renderSession } from "./view.js";

const POLL_INTERVAL_MS = 2000;
const KEY_BINDINGS = {
  k: "keep",
  r: "search",
  "/": "search",
  n: "createClass",
  x: "exclude",
  s: "skip",
  u: "undo",
  q: "openNextQueue",
  f: "toggleZoom",
  "?": "showHelp",
  " ": "toggleSelection",
  arrowleft: "openPreviousItem",
  arrowright: "openNextItem",
  arrowup: "focusPreviousImage",
  arrowdown: "focusNextImage",
};

const session = new Session();
const search = new ClassSearch(session, (label) => runCommand("relabel", label));

// These do not wait for a save, so the keys typed after R reach the search field.
const immediateCommands = {
  search: () => session.item && search.open({ prefersNewClass: false }),
  createClass: () => session.item && search.open({ prefersNewClass: true }),
  showHelp: () => getElement("help").showModal(),
  toggleZoom: () => document.body.classList.toggle("zoomed"),
};
const commands = {
  keep: () => session.keep(),
  choose: (key) => session.choose(key),
  relabel: (label) => session.decide("relabel", label),
  exclude: () => session.decide("exclude"),
  skip: () => session.skip(),
  undo: () => session.undo(),
  openQueue: (queue) => session.openQueue(queue),
  openNextQueue: () => session.cycleQueue(1),
  openPreviousQueue: () => session.cycleQueue(-1),
  openNextItem: () => session.openItem(session.queue, session.queue.index + 1),
  openPreviousItem: () => session.openItem(session.queue, session.queue.index - 1),
  focusNextImage: () => session.moveFocus(1),
  focusPreviousImage: () => session.moveFocus(-1),
  toggleSelection: (index) => session.toggleSelection(index),
  restoreLost: () => session.restoreLost(),
  dismissLost: () => session.dismissLost(),
};

let lastTask = Promise.resolve();
let pendingCount = 0;
let failureCount = 0;
let hasUserInput = false;

function enqueueTask(task) {
  lastTask = lastTask.then(task).catch(reportError);
  return lastTask;
}

function changePendingCount(step) {
  pendingCount += step;
  document.body.ariaBusy = String(pendingCount > 0);
}

/** Run a command after the earlier ones. A failure discards those that were typed ahead. */
function runCommand(name, ...parameters) {
  hasUserInput = true;
  if (name in immediateCommands) return immediateCommands[name]();
  const initialFailureCount = failureCount;
  changePendingCount(1);
  enqueueTask(async () => {
    try {
      if (failureCount !== initialFailureCount) return;
      session.setStatus("");
      await commands[name](...parameters);
    } catch (error) {
      failureCount++;
      session.setStatus(error.message, true);
    } finally {
      renderSession(session, runCommand);
      changePendingCount(-1);
    }
  });
}

/** Return the command for a key event, with its parameters. */
function findCommand(event) {
  // `code` covers layouts whose digits need Shift, or whose letters are not Latin.
  const isLatin = /^[ -~]+$/.test(event.key);
  const key = (isLatin ? event.key : event.code.replace("Key", "")).toLowerCase();
  if (event.ctrlKey || event.metaKey) return key === "z" && !event.shiftKey ? ["undo"] : null;
  if (event.altKey) return null;
  if (key === " " && event.target.closest("button")) return null;
  if (key === "q" && event.shiftKey) return ["openPreviousQueue"];
  if (Object.hasOwn(KEY_BINDINGS, key)) return [KEY_BINDINGS[key]];
  const digit = /^\d$/.test(key) ? key : !event.shiftKey && event.code.match(/^Digit(\d)$/)?.[1];
  return digit ? ["choose", digit] : null;
}

function handleKey(event) {
  const command = !document.querySelector("dialog[open]") && findCommand(event);
  if (!command) return;
  event.preventDefault();
  // A key that is held down must not decide images that the user has not seen.
  if (!event.repeat || event.key.startsWith("Arrow")) runCommand(...command);
}

function showSyncError(message) {
  Object.assign(getElement("sync-error"), { textContent: message, hidden: !message });
}

async function pollDecisions() {
  try {
    if (await session.synchronize()) renderSession(session, runCommand);
    showSyncError("");
  } catch (error) {
    showSyncError(error.message);
  }
}

async function loadQueue(queue) {
  let items = null;
  try {
    items = await fetchQueue(queue.name);
  } catch (error) {
    queue.error = error.message;
  }
  await enqueueTask(() => {
    queue.items = items;
    // Until the first input, open the first queue that has a pending item.
    const first = session.queues.find((other) => session.countPending(other) || !(other.items || other.error));
    if (!hasUserInput) session.openQueue(first ?? session.queues[0]);
    else if (queue === session.queue) session.openQueue(queue);
    renderSession(session, runCommand);
  });
}

async function startPage() {
  changePendingCount(1);
  session.setClasses(await fetchClasses());
  await pollDecisions();
  document.addEventListener("keydown", handleKey);
  for (const button of document.querySelectorAll("[data-command]")) {
    button.addEventListener("click", () => runCommand(button.dataset.command));
  }
  // A clicked button must not take the focus, or Space would click it again.
  document.addEventListener("mousedown", (event) => event.target.closest("button") && event.preventDefault());
  window.addEventListener("beforeunload", (event) => pendingCount && hasUserInput && event.preventDefault());
  await Promise.all(session.queues.map(loadQueue).slice(0, -1)); // ranking may take a minute
  changePendingCount(-1);
  while (true) {
    await new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_MS));
    if (!document.hidden) await enqueueTask(pollDecisions);
  }
}

startPage().catch((error) => showSyncError(error.message));
