// How figures, dates and states are written.

const CATEGORIES = {
  isolated_cells: "Isolated cells",
  micrometastasis: "Micrometastasis",
  macrometastasis: "Macrometastasis",
};
/** The sizes at which the class changes. */
const LIMITS_MM = [0.2, 2];
const TIME = new Intl.DateTimeFormat(undefined, { timeStyle: "short" });
const DATE_AND_TIME = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

export function categoryName(category) {
  return CATEGORIES[category];
}

export function count(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

/** A size. It is never rounded on to a limit that it is over: 2.004 mm is a macrometastasis, and 2.00 is not. */
export function size(mm) {
  if (mm === null) return "";
  const rounded = mm.toFixed(2);
  const hidesClass = LIMITS_MM.includes(Number(rounded)) && mm > Number(rounded);
  return `${hidesClass ? mm : rounded} mm`;
}

/** A score. It is never rounded to certainty. */
export function score(probability) {
  if (probability > 0.99) return "> 99%";
  if (probability < 0.01) return "< 1%";
  return `${Math.round(100 * probability)}%`;
}

/** Empty for a slide with no case. It never says "0 positive", since nobody may have checked the model yet. */
export function nodeCount(caseView) {
  if (!caseView.nodes) return "";
  return count(caseView.nodes, "node") + (caseView.positive_nodes ? `, ${caseView.positive_nodes} positive` : "");
}

export function moment(iso) {
  if (!iso) return "";
  const date = new Date(iso);
  const isToday = date.toDateString() === new Date().toDateString();
  return isToday ? `Today, ${TIME.format(date)}` : DATE_AND_TIME.format(date);
}

/** What colours a slide: its size class if it has a lesion, and else its verdict. */
export function tone(slide) {
  return slide.verdict === "lesion" ? slide.category : slide.verdict;
}

/** What a finding is called on the slide, such as L3. */
export function shortName(finding) {
  return finding.name.replace(/[a-z]+ /, "") + (finding.is_earlier ? "′" : "");
}
