const table = document.querySelector("#classes table");
const tableBody = table.tBodies[0];
const headers = [...table.tHead.rows[0].cells];
const collator = new Intl.Collator(undefined, { numeric: true });

headers.forEach((header, columnIndex) => header.addEventListener("click", () => {
  const sign = header.ariaSort === "ascending" ? -1 : 1;
  const compareCells = header.classList.contains("text") ? collator.compare : (a, b) => a - b;
  const keyedRows = [...tableBody.rows].map((row) => [row.cells[columnIndex].textContent, row]);
  keyedRows.sort(([a], [b]) => !a - !b || sign * compareCells(a, b)); // empty cells sort last
  tableBody.replaceChildren(...keyedRows.map(([, row]) => row));
  headers.forEach((cell) => cell.removeAttribute("aria-sort"));
  header.ariaSort = sign > 0 ? "ascending" : "descending";
}));

const normalizeText = (text) => text.normalize("NFD").replace(/[\p{M}\s_-]/gu, "").toLowerCase();
document.querySelector("#classes input").addEventListener("input", ({ target }) => {
  const query = normalizeText(target.value);
  for (const row of tableBody.rows) {
    const nameCell = row.cells[0];
    row.hidden = !normalizeText(`${nameCell.textContent}|${nameCell.title}`).includes(query);
  }
});

const dialog = document.querySelector("dialog");
let currentThumbnail;

function enlargeThumbnail(thumbnail) {
  currentThumbnail = thumbnail;
  const nodes = [thumbnail.firstElementChild, thumbnail.nextElementSibling]; // image and caption
  dialog.querySelector("figure").replaceChildren(...nodes.map((node) => node.cloneNode(true)));
  if (!dialog.open) dialog.showModal();
}

function enlargeAdjacentThumbnail(step) {
  const thumbnails = [...currentThumbnail.closest("details, section").querySelectorAll(".thumbnail")];
  enlargeThumbnail(thumbnails.at((thumbnails.indexOf(currentThumbnail) + step) % thumbnails.length));
}

document.addEventListener("click", ({ target }) => {
  const thumbnail = target.closest(".thumbnail");
  if (thumbnail) enlargeThumbnail(thumbnail);
  else if (target.dataset.step) enlargeAdjacentThumbnail(Number(target.dataset.step));
  else if (target === dialog) dialog.close(); // a click on the backdrop
});
dialog.addEventListener("keydown", ({ key }) => {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
  if (step) enlargeAdjacentThumbnail(step);
});
dialog.addEventListener("close", () => currentThumbnail.focus());
