"use strict";
const element = (id) => document.getElementById(id);
const FILES_AT_ONCE = 64, BYTES_AT_ONCE = 32 << 20;
const CLUTTER = /(^|\/)(\.|(__MACOSX|@eaDir|\$RECYCLE\.BIN)\/)|\.(db|ini|csv|txt|json|md)$/i;
let token = "", model = null, rows = [], waiting = 0, sending = Promise.resolve();

function complain(text) {
  element("problem").textContent = text;
  element("problem").hidden = !text;
}

async function call(path, body) {
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  for (let tries = 1; ; tries++) {
    const reply = await fetch(path, { method: body ? "POST" : "GET", headers, body }).catch(() => {
      throw new Error("The service cannot be reached.");
    });
    if (reply.ok) return reply.json();
    if (reply.status === 401) {
      element("login").hidden = false;
      element("token").select();
    }
    if (reply.status !== 429 || tries === 30) {
      const { error } = await reply.json().catch(() => ({ error: `The service answered ${reply.status}.` }));
      throw new Error(reply.status === 401 ? (token ? "That token is wrong." : "") : error);
    }
    await new Promise((resume) => setTimeout(resume, 1000 * reply.headers.get("Retry-After")));
  }
}

async function connect() {
  try {
    const { inputs, parameters } = await call("v2/models/sentinode");
    const [, height, width] = inputs[0].shape;
    model = parameters;
    element("model").textContent =
      `Patches of ${width} × ${height} px${model.spacing_um ? ` at ${model.spacing_um} µm per pixel` : ""}. ` +
      (model.threshold ? `The percentage is the probability of class “${model.positive}”; ` +
        `a patch is positive from ${percent(Number(model.threshold))}. ` : "") +
      `Model ${model.model_sha256.slice(0, 12)}.`;
    element("login").hidden = true;
    element("drop").hidden = false;
    complain("");
  } catch (error) {
    complain(error.message);
  }
}

// Rounding must not claim certainty.
const percent = (share) => (share > 0.999 ? ">99.9%" : share < 0.001 ? "<0.1%" : `${(100 * share).toFixed(1)}%`);
const scoreOf = (result) => result.probability ?? result[`probability_${result.prediction}`];

function add(tag, className, text, parent) {
  return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent: text }));
}

function cardFor(result, positive) {
  const card = document.createElement("li");
  if (result.refused) {
    card.className = "refused";
    add("b", "", "Not scored", card);
    add("div", "flag", result.refused, card);
  } else {
    const isPositive = result.prediction === positive;
    card.className = isPositive ? "positive" : "";
    Object.assign(add("img", "", "", add("div", "picture", "", card)), { src: result.preview, alt: "The patch", draggable: false });
    const score = add("div", "score", "", card);
    add("b", "", percent(scoreOf(result)), score);
    add("span", "", positive === undefined ? result.prediction : isPositive ? "positive" : "negative", score);
    if (result.quality !== "ok") add("div", "flag", `⚠ ${result.quality.replace("_", " ")}`, card);
  }
  add("div", "quiet", result.file, card);
  return card;
}

function show() {
  const sign = element("sort").value === "lowest" ? 1 : -1;
  const byName = (a, b) => a.file.localeCompare(b.file, undefined, { numeric: true });
  const byScore = (a, b) => !a.refused - !b.refused || (a.refused ? 0 : sign * (scoreOf(a) - scoreOf(b)));
  rows.sort(element("sort").value === "name" ? byName : byScore);
  element("cards").replaceChildren(...rows.map((row) => row.card));
  const count = (name) => rows.filter((row) => row.card.className === name).length;
  const parts = [`${rows.length - count("refused")} scored`];
  if (model.positive !== undefined) parts.push(`${count("positive")} positive`);
  if (count("refused")) parts.push(`${count("refused")} not scored`);
  if (waiting) parts.push(`${waiting} to go`);
  element("summary").textContent = parts.join(", ");
  element("tools").hidden = !rows.length && !waiting;
  element("download").disabled = element("clear").disabled = waiting > 0;
}

async function send(group) {
  const form = new FormData();
  for (const { file, name } of group) form.append("files", file, name);
  let reply;
  try {
    if (group[0].file.size > BYTES_AT_ONCE) throw new Error("The file is too large for a patch. Is it a slide?");
    reply = await call("predict?preview=true", form);
  } catch (error) {
    reply = { results: group.map(() => ({ refused: error.message || "The token is needed." })) };
  }
  reply.results.forEach((result, place) => {
    // Browsers escape some characters of a name in a form.
    const file = group[place].name, id = file === result.file ? result.id : file.replace(/\.\w+$/, "");
    const row = { ...result, file, id, model_sha256: reply.model_sha256 };
    rows.push({ ...row, card: cardFor(row, reply.positive) });
  });
  waiting -= group.length;
  show();
}

function score(files) {
  const groups = [];
  let bytes = Infinity;
  for (const item of files.filter(({ name }) => !CLUTTER.test(name))) {
    if ((bytes += item.file.size) > BYTES_AT_ONCE || groups.at(-1).length >= Math.min(FILES_AT_ONCE, model.max_patches)) {
      groups.push([]);
      bytes = item.file.size;
    }
    groups.at(-1).push(item);
    waiting++;
  }
  complain(groups.length ? "" : "There was no patch among those files.");
  for (const group of groups) sending = sending.then(() => send(group));
  show();
}

async function filesUnder(entry) {
  if (entry.isFile) {
    return [{ file: await new Promise((done, fail) => entry.file(done, fail)), name: entry.fullPath.slice(1) }];
  }
  const reader = entry.createReader(), found = [];
  for (let some; (some = await new Promise((done, fail) => reader.readEntries(done, fail))).length; ) {
    found.push(await Promise.all(some.map(filesUnder)));
  }
  return found.flat(2);
}

// As in Sentinode's other tables, a spreadsheet must not run a name as a formula.
function cell(value) {
  if (typeof value !== "string") return value ?? "";
  const text = /^[=+\-@\t\r']/.test(value) ? `'${value}` : value;
  return /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

function download() {
  const scores = model.positive !== undefined ? ["probability"] : JSON.parse(model.classes).map((name) => `probability_${name}`);
  const columns = ["id", ...scores, "prediction", "quality", "file", "refused", "model_sha256"];
  const lines = [columns, ...rows.map((row) => columns.map((column) => row[column]))];
  const href = URL.createObjectURL(new Blob(lines.map((line) => `${line.map(cell).join(",")}\n`), { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: "scores.csv" }).click();
  URL.revokeObjectURL(href);
}

const named = (file) => ({ file, name: file.name });
element("login").onsubmit = (event) => {
  event.preventDefault();
  token = element("token").value.trim();
  connect();
};
element("choose").onclick = () => element("files").click();
element("files").onchange = ({ target }) => {
  score([...target.files].map(named));
  target.value = "";
};
document.ondragover = document.ondragleave = (event) => {
  event.preventDefault();
  element("drop").classList.toggle("over", event.type === "dragover");
};
document.ondrop = async (event) => {
  document.ondragleave(event);
  if (!model) return;
  const dropped = [...event.dataTransfer.items].filter((item) => item.kind === "file").map((item) => {
    const entry = item.webkitGetAsEntry();
    return entry ? filesUnder(entry) : named(item.getAsFile());
  });
  await Promise.all(dropped).then((found) => score(found.flat()), (error) => complain(error.message));
};
element("sort").onchange = show;
element("download").onclick = download;
element("clear").onclick = () => {
  rows = [];
  show();
};
connect();
