// What the sign-off's form starts from, when it has been filled in and closed before.
// A draft has only what the signer entered, so that the rest follows what has been saved since.

export function overrides(statement) {
  return Boolean(statement?.tally || statement?.category);
}

/** A `statement` and a `text` to start from, those of them that are the signer's `own`, and any `lapsed` override. */
export function answersFor(caseView, draft) {
  const { statement: stored, comment, found } = caseView.synoptic ?? {};
  const isSignedSince = (entry) => entry.kind === "sign_off" && entry.number > draft.caseView.last_entry;
  const isDrafted = draft && !caseView.history.some(isSignedSince);
  let { own, lapsed } = isDrafted ? draft : { own: {} };
  if (isDrafted && found && draft.caseView.revision !== caseView.revision) {
    if (overrides(draft.statement) && (overrides(own) || own.reason)) lapsed = draft.statement;
    own = stillFitting(draft, found);
  }
  const { text = comment, ...answers } = own;
  return { statement: { ...stored, ...answers }, text, own, lapsed };
}

/** The draft of a form that began with `start`. `before` and `after` are its `statement` and `text`. */
export function draftOf(caseView, start, before, after) {
  const [then, now] = [before, after].map(({ statement, text }) => ({ ...statement, text }));
  const entered = Object.entries(now).filter(([name, value]) => JSON.stringify(value) !== JSON.stringify(then[name]));
  const own = { ...start.own, ...Object.fromEntries(entered) };
  return { own, statement: after.statement, caseView, lapsed: overrides(after.statement) ? null : start.lapsed };
}

/** An answer that was given for other findings must not hide new tumour. */
function stillFitting({ own, statement, caseView }, found) {
  const foundThen = caseView.synoptic.found;
  const { tally, category, reason, ...fitting } = own;
  if ((statement.tally ?? foundThen).examined !== found.examined) delete fitting.sentinel_nodes;
  if (own.extension === "none" && JSON.stringify(foundThen) !== JSON.stringify(found)) fitting.extension = null;
  return fitting;
}
