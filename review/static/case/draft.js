// What the sign-off's form starts from, when it has been filled in and closed before.

export function overrides(statement) {
  return Boolean(statement?.tally || statement?.category);
}

/** A `statement`, a `text`, and any override that has `lapsed`. `draft` has the same, and the `caseView` of its day. */
export function answersFor(caseView, draft) {
  const { statement: stored, comment, found } = caseView.synoptic ?? {};
  const isSignedSince = (entry) => entry.kind === "sign_off" && entry.number > draft.caseView.last_entry;
  if (!draft || caseView.history.some(isSignedSince)) return { statement: stored, text: comment };
  if (!stored || !draft.statement) return { statement: stored, text: draft.text };

  const { side = stored.side, treatment = stored.treatment } = draft.statement;
  const statement = { ...draft.statement, side, treatment };
  if (draft.caseView.revision === caseView.revision) return { ...draft, statement };
  const lapsed = overrides(statement) ? statement : draft.lapsed;
  return { statement: stillFitting(statement, draft.caseView.synoptic.found, found), text: draft.text, lapsed };
}

/** An answer that was given for other findings must not hide new tumour. */
function stillFitting({ side, treatment, sentinel_nodes, extension, tally }, foundThen, found) {
  const isSame = JSON.stringify(foundThen) === JSON.stringify(found);
  return {
    side,
    treatment,
    sentinel_nodes: (tally ?? foundThen).examined === found.examined ? sentinel_nodes : null,
    extension: isSame || extension !== "none" ? extension : null,
  };
}
