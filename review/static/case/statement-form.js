// The signer's part of the synoptic block. Its questions and answers come from the server.

import { field } from "../page/dialogs.js";
import { button, element } from "../page/dom.js";
import { overrides } from "./draft.js";

const MAX_REASON_CHARACTERS = 1000;

function numberInput(value, properties) {
  return element("input", { type: "number", min: 0, value: value ?? "", ...properties });
}

function numberIn(input) {
  return input.value === "" ? null : input.valueAsNumber;
}

export class StatementForm {
  #found;
  #choices = {};
  #sentinel;
  #counts = {};
  #category;
  #reason;

  /** `statement` has the answers to start from. */
  constructor({ questions, count_names: countNames, categories, found }, statement) {
    this.#found = found;
    const tally = statement.tally ?? found;
    for (const name of Object.keys(countNames)) {
      const isSize = name === "largest_mm";
      this.#counts[name] = numberInput(tally[name], { step: isSize ? "any" : 1, required: !isSize });
    }
    this.#category = element(
      "select",
      null,
      new Option("From the counts", ""),
      categories.map((name) => new Option(name)),
    );
    this.#category.value = statement.category ?? "";
    this.#reason = element("input", { maxLength: MAX_REASON_CHARACTERS, pattern: ".*\\S.*", value: statement.reason });
    this.#sentinel = numberInput(statement.sentinel_nodes, { "aria-label": "Sentinel nodes" });

    const [side, treatment, extension] = questions.map((question) => this.#choice(question, statement[question.name]));
    const counts = Object.entries(countNames).map(([name, label]) => field(label, this.#counts[name]));
    const override = element(
      "details.override",
      { open: overrides(statement) },
      element("summary", null, "Override the counts or the category"),
      element("div.counts", null, counts, field("Category", this.#category)),
      field("Why", this.#reason),
    );
    // A field that is hidden cannot say what is wrong with it.
    override.addEventListener("invalid", () => (override.open = true), { capture: true });
    override.firstChild.onclick = () => requestAnimationFrame(() => override.scrollIntoView({ block: "nearest" }));
    this.element = element("div.form", null, side, this.#sentinelQuestion(), treatment, extension, override);
    const update = () => {
      const answers = this.statement;
      const { macrometastasis, micrometastasis, isolated_cells } = answers.tally ?? found;
      this.#reason.required = overrides(answers);
      extension.hidden = !(macrometastasis || micrometastasis || isolated_cells || answers.extension);
    };
    this.element.addEventListener("input", update);
    update();
  }

  #choice({ name, label, answers }, chosen) {
    const radios = Object.keys(answers).map((value) =>
      element("input", { type: "radio", name, value, checked: value === chosen }),
    );
    this.#choices[name] = radios;
    const options = radios.map((radio) => element("label", null, radio, answers[radio.value]));
    return element("fieldset", null, element("legend", null, label), element("div.options", null, options));
  }

  #sentinelQuestion() {
    const set = (number) => {
      this.#sentinel.value = number;
      this.#sentinel.dispatchEvent(new Event("input", { bubbles: true }));
    };
    const all = button("All", null, () => set(this.#counts.examined.value));
    const options = element(
      "div.options",
      null,
      all,
      button("None", null, () => set(0)),
      this.#sentinel,
    );
    return element("fieldset", null, element("legend", null, "How many of the nodes are sentinel"), options);
  }

  /** Whether each field is filled in rightly. The first that is not says so. */
  reportValidity() {
    return [...this.element.querySelectorAll("input")].every((input) => input.reportValidity());
  }

  /** The answers as they now stand. */
  get statement() {
    const chosen = Object.entries(this.#choices).map(([name, radios]) => [
      name,
      radios.find((radio) => radio.checked)?.value,
    ]);
    const counts = Object.entries(this.#counts).map(([name, input]) => [name, numberIn(input)]);
    const isRecounted = counts.some(([name, number]) => number !== this.#found[name]);
    return {
      ...Object.fromEntries(chosen),
      sentinel_nodes: numberIn(this.#sentinel),
      tally: isRecounted ? Object.fromEntries(counts.filter(([, number]) => number !== null)) : null,
      category: this.#category.value || null,
      reason: this.#reason.value,
    };
  }
}
