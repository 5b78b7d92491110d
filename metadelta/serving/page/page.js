// Names reach the page only as text nodes, never as markup.

const CHOICES = 5;
const NEAREST = 4;
const MOST_RESULTS = 50;

const $ = (selector, root = document) => root.querySelector(selector);
const count = (number, one, many = `${one}s`) => `${number} ${number === 1 ? one : many}`;

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

async function request(path, options = {}) {
  const token = sessionStorage.getItem("token");
  const headers = { ...options.headers, ...(token && { Authorization: `Bearer ${token}` }) };
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new Error("The server does not answer.");
  });
  if (response.ok) return response;
  if (response.status === 401) $("#sign-in").hidden = false;
  const { detail } = await response.json().catch(() => ({ detail: response.statusText }));
  throw Object.assign(new Error(detail), { status: response.status });
}

const json = async (path, options) => (await request(path, options)).json();

function showError(message) {
  Object.assign($("#error"), { textContent: message, hidden: !message });
}

// An <img> cannot send the token, so images are fetched.
async function loadImage(image, path, options) {
  try {
    image.src = URL.createObjectURL(await (await request(path, options)).blob());
    await image.decode();
    URL.revokeObjectURL(image.src);
  } catch {
    image.removeAttribute("src");
    image.alt = "Not on this disk";
  }
}

function guessRow({ label, confidence }) {
  const note = confidence === undefined ? "new class" : `${Math.round(100 * confidence)}%`;
  const parts = [element("bdi", {}, String(label)), element("span", {}, note)];
  const row = element("div", { className: "guess" }, ...parts);
  row.style.setProperty("--share", `${100 * (confidence ?? 0)}%`);
  return row;
}

function showNearest(card, examples) {
  const figures = examples.map(({ label, file, image }) => {
    const picture = element("img", { alt: "" });
    loadImage(picture, `.${image}`);
    const caption = element("figcaption", {}, element("b", {}, String(label)), file);
    return element("figure", { title: `${label}: ${file}` }, picture, caption);
  });
  $(".nearest > div", card).replaceChildren(...figures);
}

async function showSummary() {
  const model = await json("model");
  const sizes = [count(model.classes.length, "class", "classes"), count(model.examples, "example")];
  $("#summary").textContent = [model.file, ...sizes].join(" · ");
  $("#show-teach").hidden = !model.teaching;
  return model;
}

function showView(view) {
  for (const name of ["try", "teach"]) {
    $(`#${name}`).hidden = name !== view;
    $(`#show-${name}`).ariaPressed = name === view;
  }
  document.activeElement.blur();
  showError("");
  if (view === "teach") teach("teach");
}

// Trying the model

async function resultCard(file) {
  const body = new FormData();
  body.append("file", file);
  const upload = { method: "POST", body };
  const answer = await json(`predict?top=${CHOICES}&nearest=${NEAREST}`, upload);
  const card = $("#result").content.firstElementChild.cloneNode(true);
  $("figcaption", card).textContent = file.name;
  $("h2", card).textContent = answer.label;
  $(".warning", card).hidden = !answer.unknown;
  $(".ranking", card).append(...answer.top.map(guessRow));
  showNearest(card, answer.nearest);
  loadImage($("img", card), "thumbnail", upload); // Most browsers cannot show HEIF or TIFF.
  return card;
}

async function classify(files) {
  if (!files.length) return;
  showView("try");
  if (files.length > MOST_RESULTS) showError(`The page shows the first ${MOST_RESULTS} photos.`);
  const jobs = files.slice(0, MOST_RESULTS).map((file) => {
    return [file, element("p", { className: "card muted" }, `Classifying ${file.name}…`)];
  });
  $("#results").prepend(...jobs.map(([, placeholder]) => placeholder));
  [...$("#results").children].slice(MOST_RESULTS).forEach((card) => card.remove());
  for (const [file, placeholder] of jobs) {
    const failure = (error) => element("p", { className: "warning" }, `${file.name}: ${error.message}`);
    placeholder.replaceWith(await resultCard(file).catch(failure));
  }
}

// Teaching it

const field = $("#class-name");
let state = { photo: null, last: null };
let choices = [];
let marked = 0;
let busy = false;

// Keys do nothing from a request's start until the next photo is on the screen.
async function teach(path, options, outcome = "") {
  if (busy) return;
  $("#teach").ariaBusy = busy = true;
  $("#status").textContent = outcome && "Saving…";
  try {
    await showState(await json(path, options));
    $("#status").textContent = outcome; // The server answers once the model is saved.
    showError("");
  } catch (error) {
    $("#status").textContent = "";
    showError(error.message);
    if (error.status === 409) await json("teach").then(showState, () => {});
  } finally {
    $("#teach").ariaBusy = busy = false;
  }
  showSummary().catch((error) => showError(error.message));
}

async function showState(next) {
  const { photo, last, labelled, remaining } = (state = next);
  if (photo) {
    const image = element("img", { alt: "The photo to label" });
    await loadImage(image, `.${photo.image}`);
    $("#question .photo").replaceChildren(image, element("figcaption", {}, photo.file));
    showNearest($("#question"), photo.nearest);
    field.value = "";
    showChoices();
  }
  document.activeElement.blur();
  $("#question").hidden = $("#skip").disabled = !photo;
  $("#finished").hidden = Boolean(photo);
  $("#undo").disabled = !last;
  $("#progress").textContent = `${labelled} labelled, ${remaining} left`;
}

function showChoices() {
  const folded = (text) => text.normalize().toLowerCase().replace(/\s/g, "");
  const typed = field.value.trim().normalize();
  const matches = state.photo.ranking.filter(({ label }) => folded(label).includes(folded(typed)));
  const exact = matches.filter(({ label }) => folded(label) === folded(typed));
  choices = [...new Set([...exact, ...matches])].slice(0, CHOICES);
  if (typed && !exact.length) choices = [...choices.slice(0, CHOICES - 1), { label: typed }];
  const rows = choices.map((choice, index) => {
    const row = guessRow(choice);
    if (!typed) row.prepend(element("kbd", {}, index + 1));
    return Object.assign(row, { id: `choice-${index}`, role: "option", onclick: () => choose(index) });
  });
  $("#choices").replaceChildren(...rows);
  mark(0);
}

function mark(index) {
  marked = (index + choices.length) % choices.length;
  [...$("#choices").children].forEach((row, at) => (row.ariaSelected = at === marked));
  field.setAttribute("aria-activedescendant", `choice-${marked}`);
}

function decide(label, outcome) {
  const headers = { "Content-Type": "application/json" };
  const options = { method: "PUT", headers, body: JSON.stringify({ label }) };
  teach(`teach/${state.photo.id}`, options, outcome);
}

function choose(index) {
  const label = choices[index]?.label;
  if (state.photo && label) decide(label, `Saved ${state.photo.file} as ${label}`);
}

function skip() {
  if (state.photo) decide(null, `Skipped ${state.photo.file}`);
}

function undo() {
  if (state.last) teach(`teach/${state.last}`, { method: "DELETE" }, "Undone");
}

function actionFor({ key, target, ctrlKey, metaKey, altKey }) {
  const isTyping = target === field && field.value !== "";
  if (ctrlKey || metaKey || altKey) return key === "z" && !altKey && !isTyping ? undo : null;
  if (key === "Enter") return target.matches("a, button") ? null : () => choose(marked);
  if (key === "ArrowDown") return () => mark(marked + 1);
  if (key === "ArrowUp") return () => mark(marked - 1);
  if (key === "Escape" && state.photo) {
    return () => {
      field.value = "";
      field.blur();
      showChoices();
    };
  }
  if (isTyping) return null;
  if (key === "ArrowLeft") return undo;
  if (key === "ArrowRight") return skip;
  if (target === field) return null;
  if (key === "/") return () => field.focus();
  return key >= "1" && key <= String(CHOICES) ? () => choose(key - 1) : null;
}

document.addEventListener("keydown", (event) => {
  if ($("#teach").hidden || event.isComposing || event.target === $("#token")) return;
  const action = actionFor(event);
  if (action) {
    event.preventDefault();
    if (!busy && !event.repeat) action(); // A held key must not label photos unseen.
  } else if (!busy && /^\p{L}$/u.test(event.key) && !event.ctrlKey && !event.metaKey) {
    field.focus();
  }
});
field.oninput = showChoices;
$("#skip").onclick = skip;
$("#undo").onclick = undo;

// Starting

async function start() {
  try {
    showView((await showSummary()).teaching ? "teach" : "try");
    $("#sign-in").hidden = true;
  } catch (error) {
    if (error.status !== 401) showError(error.message);
    else if (sessionStorage.getItem("token")) showError("That is not this server's token.");
  }
}

$("#show-try").onclick = () => showView("try");
$("#show-teach").onclick = () => showView("teach");
$("#files").onchange = ({ target }) => {
  classify([...target.files]);
  target.value = "";
};
document.addEventListener("paste", (event) => classify([...event.clipboardData.files]));
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    event.preventDefault();
    $("#drop").classList.toggle("over", type === "dragover");
    if (type === "drop") classify([...event.dataTransfer.files]);
  });
}
$("#sign-in").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", $("#token").value.trim());
  start();
};

// Browsers do not send an address's fragment, so the token in it reaches no log.
const linkedToken = new URLSearchParams(location.hash.slice(1)).get("token");
if (linkedToken) {
  sessionStorage.setItem("token", linkedToken);
  history.replaceState(null, "", location.pathname);
}
start();
