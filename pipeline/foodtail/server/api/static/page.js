// Text from files and from the server is inserted only as textContent, never as HTML.
const TOP_COUNT = 5;
const percentFormat = new Intl.NumberFormat("en", { style: "percent", minimumFractionDigits: 1 });
const select = (selector, root = document) => root.querySelector(selector);
const cloneTemplate = (id) => select(id).content.firstElementChild.cloneNode(true);
const getDisplayName = (entry) => entry.details?.display_name ?? entry.label;

let authorization = {}; // the API key is kept only in memory
let lastUpload = Promise.resolve(); // one request at a time, so that many files cannot fill the queue

async function fetchJson(path, options = {}) {
  const response = await fetch(path, { ...options, headers: authorization }).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  if (response.status === 401) {
    select("#key-form").hidden = false;
    throw new Error("The API key is missing or wrong.");
  }
  const content = await response.json().catch(() => ({}));
  if (response.ok) return content;
  const imageError = content.predictions?.[0].error;
  if (imageError) throw new Error(`The file cannot be read: ${imageError}.`);
  throw new Error(content.detail ?? `The server responded with status ${response.status}.`);
}

async function loadModelSummary() {
  const model = await fetchJson("model");
  const classCount = Object.keys(model.classes).length;
  select("#model-summary").textContent = `${classCount} classes · model ${model.id}`;
  select("#key-form").hidden = true;
  select("#page-error").textContent = "";
}

function showPrediction(card, prediction) {
  const isNotSure = prediction.sure === false;
  card.classList.toggle("not-sure", isNotSure);
  select("h2", card).textContent = (isNotSure ? "Not sure, perhaps " : "") + getDisplayName(prediction);
  if (isNotSure) select(".note", card).textContent = "This may be none of the model's classes.";
  for (const entry of prediction.top) {
    const row = cloneTemplate("#class-template");
    select(".name", row).textContent = getDisplayName(entry);
    select(".probability", row).textContent = percentFormat.format(entry.probability);
    select("progress", row).value = entry.probability;
    select("ol", card).append(row);
  }
  for (const [name, value] of Object.entries(prediction.details ?? {})) {
    if (name === "display_name" || !value) continue;
    select("dl", card).append(createElement("dt", name), createElement("dd", value));
  }
}

function createElement(tag, textContent) {
  return Object.assign(document.createElement(tag), { textContent });
}

function createCard(file) {
  const card = cloneTemplate("#result-template");
  const preview = select("img", card);
  select("figcaption", card).textContent = file.name;
  preview.src = URL.createObjectURL(file);
  preview.onload = preview.onerror = (event) => {
    preview.hidden = event.type === "error"; // most browsers cannot show HEIC or TIFF
    URL.revokeObjectURL(preview.src);
  };
  return card;
}

async function classifyFile(file, card) {
  const body = new FormData();
  body.append("images", file);
  try {
    const [prediction] = await fetchJson(`predict?top=${TOP_COUNT}`, { method: "POST", body });
    showPrediction(card, prediction);
    if (!select("#model-summary").textContent.endsWith(prediction.model_id)) {
      loadModelSummary().catch(showPageError);
    }
  } catch (error) {
    card.classList.add("failed");
    select("h2", card).textContent = "No prediction";
    select(".note", card).textContent = error.message;
  }
  card.ariaBusy = "false";
}

function addFiles(fileList) {
  const files = [...fileList];
  const cards = files.map(createCard);
  select("#results").prepend(...cards);
  files.forEach((file, index) => {
    lastUpload = lastUpload.then(() => classifyFile(file, cards[index]));
  });
}

function showPageError(error) {
  select("#page-error").textContent = error.message;
}

for (const [button, input] of [
  [select("#choose-button"), select("#file-input")],
  [select("#camera-button"), select("#camera-input")],
]) {
  button.addEventListener("click", () => input.click());
  input.addEventListener("change", () => {
    addFiles(input.files);
    input.value = ""; // so that choosing the same file fires another event
  });
}
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    event.preventDefault();
    select("#drop-zone").classList.toggle("dragging", type === "dragover");
    if (type === "drop") addFiles(event.dataTransfer.files);
  });
}
document.addEventListener("paste", (event) => addFiles(event.clipboardData.files));
select("#key-form").addEventListener("submit", (event) => {
  event.preventDefault();
  authorization = { Authorization: `Bearer ${select("#api-key").value.trim()}` };
  loadModelSummary().catch(showPageError);
});

loadModelSummary().catch((error) => select("#key-form").hidden && showPageError(error));
