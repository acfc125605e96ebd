// Who belongs to whom: a slide's case, node and stain, the nodes on it, and a case's name.

import { dialog, field } from "../page/dialogs.js";
import { button, element } from "../page/dom.js";
import { save } from "../server/saving.js";
import { linkTo } from "../worklist/worklist.js";
import { deciderFor } from "./deciding.js";
import { askForText, MAX_NOTE_CHARACTERS } from "./dialogs.js";
import { SlideMap } from "./pictures.js";

const MAX_NAME_CHARACTERS = 100;

function nameInput(value, properties) {
  return element("input", { value: value ?? "", maxLength: MAX_NAME_CHARACTERS, ...properties });
}

export async function assign(page) {
  const { slide } = page.selection;
  const decide = deciderFor(page);
  const before = slide.place ?? {};
  const inputs = {
    case: nameInput(before.case, { required: true, pattern: ".*\\S.*", autofocus: true }),
    node: nameInput(before.node),
    stain: nameInput(before.stain, { placeholder: "H&E" }),
  };
  const hasNoNode = element("input", { type: "checkbox", checked: before.nodes === 0 });
  const others = page.caseView.slides.filter((each) => each !== slide && each.is_scanned);
  const repeats = element(
    "select",
    null,
    new Option("No other slide", ""),
    others.map(({ name }) => new Option(name)),
  );
  repeats.value = before.repeats ?? "";
  const awaited = page.caseView.slides.filter((each) => each.is_awaited && !slide.is_awaited);
  const fills = element(
    "select",
    null,
    new Option("None", ""),
    awaited.map(({ name, label }) => new Option(label, name)),
  );
  const body = [
    field("Case", inputs.case),
    element("div.pair", null, field("Node or block", inputs.node), field("Stain", inputs.stain)),
    element("label.check", null, hasNoNode, "It shows no node"),
    others.length > 0 && field("It is a rescan, and stands for", repeats),
    awaited.length > 0 && field("It is the awaited slide", fills),
  ];
  if (!(await dialog({ title: `Where ${slide.label} belongs`, body, confirm: "Save" }))) return;

  const names = Object.entries(inputs).map(([name, input]) => [name, input.value.trim() || null]);
  const nodes = hasNoNode.checked ? 0 : before.nodes || null;
  const place = { ...Object.fromEntries(names), nodes, repeats: repeats.value || null };
  await decide({ kind: "assign", place, fills: fills.value || null }, `case ${place.case}`);
}

export async function leaveOut(page) {
  const { slide } = page.selection;
  const decide = deciderFor(page);
  const label = "Why? It will count for nothing, and the report will give the reason.";
  const text = await askForText({ title: `Leave out ${slide.label}`, label, confirm: "Leave out" });
  if (text) await decide({ kind: "leave_out", text }, "leaving out");
}

export async function closeCase(page) {
  const title = `Close ${page.key.case}`;
  const text = await askForText({ title, label: "Why? It will leave the worklist.", confirm: "Close the case" });
  if (text && (await save({ ...page.key, kind: "leave_out", text }, `closing ${page.key.case}`))) location.hash = "";
}

export async function settle(page, { code, slide, detail, cause }) {
  const text = await askForText({ title: "Lift the hold", label: `${cause} What did you check?`, confirm: "Lift it" });
  if (text) await save({ ...page.key, kind: "settle", hold: { code, slide, detail }, text }, "lifting a hold");
}

export async function rename(page) {
  const name = nameInput(page.key.case, { required: true, pattern: ".*\\S.*", autofocus: true });
  const reason = element("input", { maxLength: MAX_NOTE_CHARACTERS });
  const body = [
    field("Its new name", name),
    field("Why, if another case has that name. The two then become one.", reason),
  ];
  if (!(await dialog({ title: `Rename ${page.key.case}`, body, confirm: "Rename" }))) return;
  const to = name.value.trim();
  if (await save({ ...page.key, kind: "rename", to, text: reason.value }, `renaming ${page.key.case} to ${to}`)) {
    location.replace(linkTo({ case: to }));
  }
}

export function confirmNodes(page) {
  const { slide } = page.selection;
  if (!slide.can_count_nodes) return;
  // Nothing on the page shows what would be confirmed: an immunostain has no outlines, and a count places no deposit.
  if (slide.role === "stain" || slide.nodes_confirmed) return changeNodes(page);
  return deciderFor(page)({ kind: "nodes", names: slide.nodes.map((node) => node.name) }, "the nodes");
}

export async function changeNodes(page) {
  const { slide } = page.selection;
  const decide = deciderFor(page);
  const form = new NodeForm(slide, page.caseView);
  const map = new SlideMap(page.thumbnails);
  if (slide.is_viewable) map.show(slide, null, true);
  const body = element("div.node-form", null, slide.is_viewable && map.element, form.element);
  if (await dialog({ title: `The nodes on ${slide.label}`, body, confirm: "Confirm", style: "widest" })) {
    await decide({ kind: "nodes", ...form.answers }, "the nodes");
  }
}

/** A name for each piece of tissue, and a piece for each deposit. */
class NodeForm {
  #names = [];
  #pieces = element("div.rows");
  /** By finding. */
  #choices;

  constructor(slide, caseView) {
    const tumour = slide.findings.filter((finding) => finding.is_tumour);
    this.#choices = new Map(tumour.map((finding) => [finding, element("select")]));
    for (const node of slide.nodes) this.#addPiece(node.name, node.outline !== null);
    for (const [finding, choice] of this.#choices)
      choice.value = slide.nodes.findIndex((node) => node.findings.includes(finding.id));

    const known = new Set(caseView.slides.flatMap((each) => each.nodes.map((node) => node.name)).filter(Boolean));
    const addNode = () => this.#addPiece(`${slide.place?.node ?? slide.label}.${this.#names.length + 1}`, false);
    const deposits = [...this.#choices].map(([finding, choice]) => field(`${finding.name}, ${finding.size}`, choice));
    this.element = element(
      "div.form",
      null,
      element(
        "p.muted",
        null,
        "Pieces with the same name are one node, on this slide or on another. Empty the name of a piece that is no node.",
      ),
      this.#pieces,
      element(
        "datalist",
        { id: "node-names" },
        [...known].map((name) => new Option(name)),
      ),
      element("p", null, button("Add a node", null, addNode)),
      deposits.length > 0 && [
        element("h3", null, "Which piece each deposit is in"),
        element("div.rows", null, deposits),
      ],
    );
  }

  #addPiece(name, hasOutline) {
    const input = nameInput(name, { placeholder: "No node" });
    input.setAttribute("list", "node-names");
    const index = this.#names.push(input) - 1;
    this.#pieces.append(field(`Piece ${index + 1}${hasOutline ? "" : ", not outlined"}`, input));
    for (const choice of this.#choices.values()) choice.append(new Option(`Piece ${index + 1}`, index));
  }

  get answers() {
    const placed = [...this.#choices].map(([finding, choice]) => [finding.id, Number(choice.value)]);
    return { names: this.#names.map((input) => input.value.trim()), placed: Object.fromEntries(placed) };
  }
}
