"use strict";
const FILES_AT_ONCE = 64;
const BYTES_AT_ONCE = 32 << 20;
const REPLY_TIMEOUT_MS = 120_000;
const DRAW_EVERY_MS = 300;
const TOO_LARGE = 413;
const BAD_GATEWAY = 502;
// What operating systems and archivers leave in a folder.
const SYSTEM_FILE = /\/(\.|(__MACOSX|@eaDir|\$RECYCLE\.BIN)\/|(Thumbs\.db|desktop\.ini)$)/i;

const element = (id) => document.getElementById(id);
const pause = (ms) => new Promise((resume) => setTimeout(resume, ms));
const count = (number, noun, plural = `${noun}s`) => `${number} ${number === 1 ? noun : plural}`;

let token = "";
// The model that the service had when it was last asked.
let model = null;
// One row for each chosen file, by its id. A row has:
//   id, name, file, fingerprint   which file it is;
//   choice                        the number of the drop or dialog that last gave it;
//   isQueued                      whether it is waiting to be sent, or for its reply;
//   result, reply                 the service's answer for it, and the facts of the model that gave that;
//   problem                       why it has no answer. Unless it `isUnsendable`, trying again may help.
const rows = new Map();
const rowsByName = new Map();
let choices = 0;
let unreadFiles = 0;
let systemFiles = 0;
let hasUnsavedScores = false;
// Stops the sending that is under way, if any.
let sending = null;
let maxGroupBytes = BYTES_AT_ONCE;
let drawTimer = null;

// ---- Speaking to the service

class ServiceError extends Error {}
class TooLargeError extends ServiceError {}

async function callOnce(path, body, stopped) {
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const timeout = new AbortController();
  const timer = setTimeout(() => timeout.abort(), REPLY_TIMEOUT_MS);
  const signal = AbortSignal.any(stopped ? [stopped, timeout.signal] : [timeout.signal]);
  try {
    const reply = await fetch(path, { method: body ? "POST" : "GET", headers, body, signal });
    if (reply.status === TOO_LARGE) return { status: TOO_LARGE };
    if (reply.headers.get("Content-Type") !== "application/json") {
      // This is a proxy's own reply, so it is not waited out.
      return { status: BAD_GATEWAY, content: { error: `The service answered ${reply.status}.` } };
    }
    const retryAfterS = Number(reply.headers.get("Retry-After")) || 1;
    return { status: reply.status, content: await reply.json(), retryAfterS };
  } catch {
    throw new ServiceError(timeout.signal.aborted ? "The service did not answer in time." : "The service cannot be reached.");
  } finally {
    clearTimeout(timer);
  }
}

// A service that is busy, or is building its engine, is waited for.
async function call(path, body, stopped) {
  while (true) {
    const { status, content, retryAfterS } = await callOnce(path, body, stopped);
    if (status === 200) {
      showMessage("problem", "");
      return content;
    }
    if (status === 401) {
      element("login").hidden = false;
      element("token").select();
      throw new ServiceError(token ? "That token is wrong." : "The service needs its token.");
    }
    if (status === TOO_LARGE) throw new TooLargeError("The file is larger than the service, or its proxy, takes.");
    if (status !== 429 && status !== 503) throw new ServiceError(content.error);
    showMessage("problem", `Waiting for the service. ${content.error}`);
    await pause(1000 * retryAfterS);
  }
}

async function askForModel(stopped) {
  const { inputs, parameters } = await call("v2/models/sentinode", null, stopped);
  const [, height, width] = inputs[0].shape;
  model = { ...parameters, height, width };
  describeModel();
}

async function connect() {
  try {
    await askForModel();
  } catch (error) {
    // The form already asks for the token.
    const isFirstLogin = !token && !element("login").hidden;
    showMessage("problem", isFirstLogin ? "" : error.message);
    return;
  }
  element("login").hidden = true;
  element("drop").hidden = false;
  retry();
}

// ---- Taking files in

// Two 32-bit hashes. `crypto.subtle` is missing on a page that comes from another machine without TLS.
function fingerprintOf(bytes) {
  let first = 0x811c9dc5;
  let second = 0;
  for (let index = 0; index < bytes.length; index++) {
    first = Math.imul(first ^ bytes[index], 0x01000193);
    const rotated = (second << 13) | (second >>> 19);
    second = Math.imul(rotated + bytes[index], 0x9e3779b1);
  }
  return `${bytes.length} ${first} ${second}`;
}

const UNREADABLE = "The browser cannot read this file. If it was moved or changed, choose it again.";

// The file's bytes, or null.
async function contentOf(file) {
  try {
    return new Uint8Array(await file.arrayBuffer());
  } catch {
    return null;
  }
}

async function inspect({ file, name }) {
  if (file?.size > BYTES_AT_ONCE) {
    return { file, name, fingerprint: `${file.size}`, problem: "The file is too large for a patch. Is it a slide?" };
  }
  const content = await contentOf(file);
  if (!content) return { file, name, fingerprint: null, problem: UNREADABLE };
  return { file, name, fingerprint: fingerprintOf(content), problem: "" };
}

// As in the service's replies: the name without its extension, and a number if that is taken.
function newId(name) {
  const stem = name.normalize("NFC").replace(/(?<=[^/])\.\w+$/, "");
  if (!rows.has(stem)) return stem;
  const namesakeCount = rowsByName.get(name)?.length ?? 1;
  let number = namesakeCount + 1;
  while (rows.has(`${stem} (${number})`)) number++;
  return `${stem} (${number})`;
}

// A file that is chosen again takes its old row. Another file of the same name gets its own.
function rowFor({ name, fingerprint }, choice) {
  const namesakes = rowsByName.get(name) ?? [];
  const earlier = namesakes.filter((row) => row.choice !== choice);
  const same = earlier.find((row) => row.fingerprint === fingerprint);
  if (same) return same;
  const unread = earlier.find((row) => row.fingerprint === null);
  if (unread) return unread;
  const row = { id: newId(name) };
  rows.set(row.id, row);
  rowsByName.set(name, [...namesakes, row]);
  return row;
}

async function takeFiles(chosen) {
  choices += 1;
  const choice = choices;
  showMessage("problem", chosen.length ? "" : "There was no file to score.");
  unreadFiles += chosen.length;
  draw();
  const inspected = [];
  for (let start = 0; start < chosen.length; start += FILES_AT_ONCE) {
    const group = chosen.slice(start, start + FILES_AT_ONCE);
    inspected.push(...await Promise.all(group.map(inspect)));
  }
  for (const facts of inspected) {
    const isUnsendable = facts.problem !== "";
    update(rowFor(facts, choice), { ...facts, choice, isUnsendable, isQueued: !isUnsendable });
  }
  unreadFiles -= chosen.length;
  sendQueued();
}

// A dropped file, or all those in a dropped folder. What cannot be opened has a name and no `file`.
async function filesUnder(entry) {
  const name = entry.fullPath.slice(1);
  try {
    if (entry.isFile) {
      const file = await new Promise((done, fail) => entry.file(done, fail));
      return [{ name, file }];
    }
    const reader = entry.createReader();
    const files = [];
    while (true) {
      const entries = await new Promise((done, fail) => reader.readEntries(done, fail));
      if (!entries.length) return files.flat(2);
      files.push(await Promise.all(entries.map(filesUnder)));
    }
  } catch {
    return [{ name, file: null }];
  }
}

async function takeDropped(items) {
  const fileItems = [...items].filter((item) => item.kind === "file");
  const listings = fileItems.map((item) => {
    const entry = item.webkitGetAsEntry();
    return entry ? filesUnder(entry) : named(item.getAsFile());
  });
  const files = (await Promise.all(listings)).flat();
  const wanted = files.filter(({ name }) => !SYSTEM_FILE.test(name));
  systemFiles = files.length - wanted.length;
  takeFiles(wanted);
}

const named = (file) => ({ file, name: file.name });

// ---- Sending them

function update(row, changes) {
  Object.assign(row, changes, { card: null });
}

function nextGroup() {
  const most = Math.min(FILES_AT_ONCE, Number(model.max_patches));
  const group = [];
  let bytes = 0;
  for (const row of rows.values()) {
    if (!row.isQueued) continue;
    bytes += row.file.size;
    const isFull = group.length === most || (group.length > 0 && bytes > maxGroupBytes);
    if (isFull) break;
    group.push(row);
  }
  return group;
}

async function send(group, stopped) {
  // The browser would fail the whole request for one file that it cannot read, so each is read here.
  const contents = await Promise.all(group.map((row) => contentOf(row.file)));
  const form = new FormData();
  const sent = [];
  group.forEach((row, index) => {
    if (contents[index]) {
      form.append("files", new Blob([contents[index]]), row.name);
      sent.push(row);
    } else {
      update(row, { isQueued: false, isUnsendable: true, fingerprint: null, problem: UNREADABLE });
    }
  });
  if (!sent.length) return;
  const { results, ...reply } = await call("predict?preview=true", form, stopped);
  sent.forEach((row, index) => update(row, { isQueued: false, problem: "", result: results[index], reply }));
  hasUnsavedScores = true;
  if (reply.model_sha256 !== model.model_sha256) await askForModel(stopped);
}

// A proxy may take far less than the service does: nginx's default is 1 MB.
async function sendOrShrink(group, stopped) {
  try {
    await send(group, stopped);
  } catch (error) {
    if (!(error instanceof TooLargeError)) throw error;
    if (group.length === 1) {
      update(group[0], { isQueued: false, problem: error.message });
    } else {
      maxGroupBytes = group.reduce((bytes, row) => bytes + row.file.size, 0) / 2;
    }
  }
}

async function sendQueued() {
  if (sending) return draw();
  sending = new AbortController();
  draw();
  try {
    for (let group = nextGroup(); group.length; group = nextGroup()) {
      await sendOrShrink(group, sending.signal);
      drawTimer ??= setTimeout(draw, DRAW_EVERY_MS);
    }
  } catch (error) {
    const problem = sending.signal.aborted ? "Scoring was stopped." : error.message;
    showMessage("problem", problem);
    for (const row of rows.values()) {
      if (row.isQueued) update(row, { isQueued: false, problem });
    }
  }
  sending = null;
  draw();
}

const isScored = (row) => row.result !== undefined && !row.result.refused;
const isOfEarlierModel = (row) => row.result !== undefined && row.reply.model_sha256 !== model.model_sha256;
const canRetry = (row) => !row.isQueued && !row.isUnsendable && (!row.result || isOfEarlierModel(row));

function retry() {
  for (const row of rows.values()) {
    if (canRetry(row)) row.isQueued = true;
  }
  sendQueued();
}

// ---- Showing the results

// Rounding must not claim certainty.
function percent(share) {
  if (share > 0.999) return ">99.9%";
  if (share < 0.001) return "<0.1%";
  return `${(100 * share).toFixed(1)}%`;
}

const scoreOf = ({ result }) => result.probability ?? result[`probability_${result.prediction}`];
const isPositive = (row) => isScored(row) && row.result.prediction === row.reply.positive;

function whyUnscored(row) {
  if (row.result) return row.result.refused;
  return row.isQueued ? "It had not been scored yet." : row.problem;
}

function add(parent, tag, className, textContent = "") {
  const child = document.createElement(tag);
  child.className = className;
  child.textContent = textContent;
  return parent.appendChild(child);
}

// Messages mark a command with backticks.
function addMessage(parent, text) {
  text.split("`").forEach((part, index) => {
    const isCommand = index % 2 === 1;
    add(parent, isCommand ? "code" : "span", "", part);
  });
}

function showMessage(id, text) {
  element(id).replaceChildren();
  addMessage(element(id), text);
  element(id).hidden = !text;
}

function describeModel() {
  const shownClasses = JSON.parse(model.shown_classes);
  const spacing = model.spacing_um ? ` at ${model.spacing_um} µm per pixel` : "";
  let meaning = `It tells apart ${shownClasses.join(", ")}. The percentage is the probability of the likeliest.`;
  if (model.positive !== undefined) {
    const classes = JSON.parse(model.classes);
    const positive = shownClasses[classes.indexOf(model.positive)];
    const threshold = percent(Number(model.threshold));
    meaning = `The percentage is the probability of ${positive}. A patch is called ${positive} from ${threshold}.`;
  }
  element("model").textContent =
    `Model ${model.model_sha256.slice(0, 12)} takes patches of ${model.width} × ${model.height} px${spacing}. ${meaning}`;
  // The cards of an earlier model must now say so.
  for (const row of rows.values()) row.card = null;
}

function cardFor(row) {
  const card = document.createElement("li");
  if (isScored(row)) {
    const { result, reply } = row;
    card.className = isPositive(row) ? "positive" : "";
    const frame = add(card, "div", "picture");
    const picture = add(frame, "img", "");
    Object.assign(picture, { src: result.preview, alt: "The patch", draggable: false });
    const score = add(card, "div", "score");
    add(score, "b", "", percent(scoreOf(row)));
    add(score, "span", "", reply.shown_classes[result.prediction]);
    if (result.quality !== "ok") add(card, "div", "flag", `⚠ ${result.quality.replace("_", " ")}`);
    if (isOfEarlierModel(row)) {
      const threshold = reply.threshold === undefined ? "" : `, with the threshold ${percent(reply.threshold)}`;
      add(card, "div", "flag earlier", `⚠ by the earlier model ${reply.model_sha256.slice(0, 12)}${threshold}`);
    }
  } else {
    card.className = "refused";
    add(card, "b", "", "Not scored");
    addMessage(add(card, "div", "flag"), whyUnscored(row));
  }
  const isNumbered = !row.name.normalize("NFC").startsWith(row.id);
  add(card, "div", "quiet", isNumbered ? `${row.name}, as ${row.id}` : row.name);
  return card;
}

const NAME_ORDER = new Intl.Collator(undefined, { numeric: true });

// By score, the files that have none come first, so that they are seen.
function sortedRows() {
  const all = [...rows.values()];
  const order = element("sort").value;
  if (order === "name") return all.sort((a, b) => NAME_ORDER.compare(a.name, b.name));
  const sign = order === "lowest" ? 1 : -1;
  const scored = all.filter(isScored).sort((a, b) => sign * (scoreOf(a) - scoreOf(b)));
  return [...all.filter((row) => !isScored(row)), ...scored];
}

function summaryOf(all) {
  const finished = all.filter((row) => !row.isQueued);
  const scored = finished.filter(isScored);
  const parts = [`${scored.length} scored`];
  if (model.positive !== undefined) parts.push(`${scored.filter(isPositive).length} positive`);
  const others = {
    "by an earlier model": scored.filter(isOfEarlierModel).length,
    "not scored": finished.length - scored.length,
    "to go": all.length - finished.length + unreadFiles,
  };
  for (const [what, number] of Object.entries(others)) {
    if (number) parts.push(`${number} ${what}`);
  }
  if (systemFiles) parts.push(`${count(systemFiles, "system file")} passed over`);
  return parts.join(", ");
}

// The service looks at the colour of each group of files that it is sent.
function colourWarning(all) {
  const warned = all.filter((row) => isScored(row) && row.reply.warning);
  if (!warned.length) return "";
  return `Among ${count(warned.length, "patch", "patches")} here: ${warned[0].reply.warning}`;
}

function draw() {
  clearTimeout(drawTimer);
  drawTimer = null;
  const all = sortedRows();
  const cards = document.createDocumentFragment();
  for (const row of all) {
    if (row.isQueued && !row.result) continue;
    row.card ??= cardFor(row);
    cards.append(row.card);
  }
  element("cards").replaceChildren(cards);
  element("summary").textContent = summaryOf(all);
  showMessage("colour", colourWarning(all));
  const retriable = all.filter(canRetry).length;
  element("retry").textContent = `Score ${count(retriable, "file")} again`;
  element("retry").hidden = !retriable;
  element("stop").hidden = !sending;
  element("clear").disabled = Boolean(sending) || unreadFiles > 0;
  element("tools").hidden = !all.length && !unreadFiles;
}

// ---- The CSV file

// As in Sentinode's other tables, a spreadsheet must not run a name as a formula.
function cell(value) {
  if (typeof value !== "string") return value ?? "";
  const text = /^[=+\-@\t\r']/.test(value) ? `'${value}` : value;
  return /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

function probabilityColumns() {
  if (model.positive !== undefined) return ["probability"];
  return JSON.parse(model.classes).map((name) => `probability_${name}`);
}

function download() {
  const records = sortedRows().map((row) => ({
    ...row.result,
    id: row.id,
    file: row.name,
    refused: whyUnscored(row),
    model_sha256: row.reply?.model_sha256,
  }));
  const scoreColumns = new Set(probabilityColumns());
  // An earlier model may have had other classes.
  for (const column of records.flatMap(Object.keys)) {
    if (column.startsWith("probability")) scoreColumns.add(column);
  }
  const columns = ["id", ...scoreColumns, "prediction", "quality", "file", "refused", "model_sha256"];
  const table = [columns, ...records.map((record) => columns.map((column) => record[column]))];
  const lines = table.map((values) => `${values.map(cell).join(",")}\n`);
  const href = URL.createObjectURL(new Blob(lines, { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: "scores.csv" }).click();
  URL.revokeObjectURL(href);
  hasUnsavedScores = false;
}

// ---- The controls

element("login").onsubmit = (event) => {
  event.preventDefault();
  token = element("token").value.trim();
  connect();
};
element("choose").onclick = () => element("files").click();
element("files").onchange = ({ target }) => {
  takeFiles([...target.files].map(named));
  target.value = "";
};
function showDrag(event) {
  event.preventDefault();
  element("drop").classList.toggle("over", event.type === "dragover");
}
document.ondragover = showDrag;
document.ondragleave = showDrag;
document.ondrop = (event) => {
  showDrag(event);
  if (model) takeDropped(event.dataTransfer.items);
};
element("sort").onchange = draw;
element("retry").onclick = retry;
element("stop").onclick = () => sending?.abort();
element("download").onclick = download;
element("clear").onclick = () => {
  if (hasUnsavedScores && !confirm("These scores have not been downloaded. Discard them?")) return;
  rows.clear();
  rowsByName.clear();
  systemFiles = 0;
  hasUnsavedScores = false;
  draw();
};
// The scores are kept nowhere but on this page.
window.onbeforeunload = (event) => {
  if (hasUnsavedScores || sending) event.preventDefault();
};
connect();
