// Finding one's way through a case. A selection is a slide and one of its findings, or null if it has none.

/** Each finding of each slide in turn, and each slide that has no findings. */
function selectionsOf(caseView) {
  return caseView.slides.flatMap((slide) =>
    (slide.findings.length ? slide.findings : [null]).map((finding) => ({ slide, finding })),
  );
}

/** Whether the reader should be taken here. A slide that awaits them and has no open finding is one stop. */
function awaitsReader({ slide, finding }) {
  if (!slide.awaits_reader) return false;
  if (slide.open) return finding.is_open;
  return finding === (slide.findings.find((each) => each.state === "undecided") ?? slide.findings[0] ?? null);
}

/** The selection of a finding; or else the first that awaits the reader, on this slide if the case has it. */
export function findSelection(caseView, slideName, findingId) {
  const all = selectionsOf(caseView);
  const onSlide = all.filter((selection) => selection.slide.name === slideName);
  const selections = onSlide.length ? onSlide : all;
  const named = findingId && selections.find((selection) => selection.finding?.id === findingId);
  const hasLesion = (selection) => awaitsReader(selection) && selection.finding?.kind === "lesion";
  return named || selections.find(hasLesion) || selections.find(awaitsReader) || selections[0] || null;
}

/** Every selection after the current one, and then those before it. */
export function selectionsAhead(caseView, current) {
  const selections = selectionsOf(caseView);
  const index = selections.findIndex(({ slide, finding }) => slide === current.slide && finding === current.finding);
  return [...selections.slice(index + 1), ...selections.slice(0, index)];
}

/** The next that awaits the reader, on the current slide if it has one. */
export function nextAwaiting(caseView, current) {
  const awaiting = selectionsAhead(caseView, current).filter(awaitsReader);
  return awaiting.find((selection) => selection.slide === current.slide) ?? awaiting[0];
}

/** The next slide that awaits the reader. */
export function nextSlide(caseView, current) {
  return selectionsAhead(caseView, current).find((each) => each.slide !== current.slide && awaitsReader(each))?.slide;
}
