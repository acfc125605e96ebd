"""What `adapt` reports: the choice, the reason for it, and the figures before and after."""

from pydantic import Field

from sentinode.data.splitting.site import Site
from sentinode.export.adapting.from_patches.comparison import Choice, Comparison, Estimate, Measure
from sentinode.export.adapting.output import Report
from sentinode.export.card import markdown
from sentinode.formats.bundle import Manifest
from sentinode.formats.stored import Frozen

# If a gain in AUC as large as this cannot be ruled out, more patches might show it.
_WORTHWHILE_AUC_GAIN = 0.02
_TITLES = {
    "auc": "AUC",
    "balanced_accuracy": "Balanced accuracy",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "log_loss": "Log loss",
}
_CONCLUSIONS = {
    Choice.FINE_TUNED: "The model was fine-tuned: on patches that it had not seen, that gave a real gain.",
    Choice.RECALIBRATED: "The model was recalibrated. It ranks patches as before, and its probabilities fit the site.",
    Choice.UNCHANGED: "The model is unchanged: no candidate showed a real gain.",
}


class Change(Frozen):
    """One figure of the model in use, of the chosen one, and their difference."""

    before: Estimate
    after: Estimate
    change: Estimate


class SiteReport(Report):
    """The content of `adaptation.json`."""

    choice: Choice
    #: The count of each class.
    patches: dict[str, int]
    slides: int | None
    folds: int = 0
    figures: dict[str, Change] = Field(default_factory=dict)
    #: Each candidate's figures, at a threshold of a half.
    candidates: dict[Choice, dict[str, Estimate]] = Field(default_factory=dict)

    def rows(self) -> list[tuple[str, str, str, str]]:
        """Each figure's name, and its values before, after and changed."""
        return [
            (_TITLES[name], row.before.text(), row.after.text(), row.change.text("+.3f"))
            for name, row in self.figures.items()
        ]

    def table(self) -> list[tuple[str, ...]]:
        return [("With 95% intervals", "Before", "After", "Change"), *self.rows()] if self.figures else []

    def markdown(self) -> str:
        return markdown("site-report.md.jinja", report=self)


def report_without_figures(site: Site, conclusion: str, warnings: list[str]) -> SiteReport:
    """The report where the patches could not be cross-validated."""
    return SiteReport(
        choice=Choice.UNCHANGED,
        conclusion=conclusion,
        warnings=tuple(warnings),
        patches=dict(zip(site.classes, site.class_counts, strict=True)),
        slides=site.slide_count,
    )


def site_report(
    site: Site,
    comparison: Comparison,
    choice: Choice,
    before: Manifest,
    threshold: float,
    warnings: list[str],
    conclusion: str | None = None,
) -> SiteReport:
    """The report on `choice`, which decides at `threshold`, against the bundle `before`."""
    old = _measures(comparison, Choice.UNCHANGED, before.threshold, before.data.positive)
    new = _measures(comparison, choice, threshold, before.data.positive)
    figures = {
        name: Change(
            before=comparison.estimate(old[name]),
            after=comparison.estimate(new[name]),
            change=comparison.estimate(new[name], minus=old[name]),
        )
        for name in old
    }
    candidates = {}
    for candidate in comparison.candidates:
        measures = _measures(comparison, candidate, 0.5, None)
        candidates[candidate] = {name: comparison.estimate(measure) for name, measure in measures.items()}
    if conclusion is None:
        conclusion = _CONCLUSIONS[choice] + _undecided(comparison, choice)
    report = report_without_figures(site, conclusion, warnings)
    return report.model_copy(
        update={"choice": choice, "folds": len(site.folds()), "figures": figures, "candidates": candidates}
    )


def _measures(comparison: Comparison, choice: Choice, threshold: float, positive: int | None) -> dict[str, Measure]:
    measures = {"auc": comparison.auc(choice), "balanced_accuracy": comparison.recall(choice, threshold)}
    if positive is not None:
        measures["sensitivity"] = comparison.recall(choice, threshold, positive)
        measures["specificity"] = comparison.recall(choice, threshold, 1 - positive)
    return measures | {"log_loss": comparison.loss(choice)}


def _undecided(comparison: Comparison, choice: Choice) -> str:
    if choice == Choice.FINE_TUNED or Choice.FINE_TUNED not in comparison.candidates:
        return ""
    gain = comparison.estimate(comparison.auc(Choice.FINE_TUNED), minus=comparison.auc(Choice.UNCHANGED))
    if gain.high < _WORTHWHILE_AUC_GAIN:
        return ""
    return (
        f" The data is too little to tell whether fine-tuning would help: it changes the AUC by {gain.low:+.3f} "
        f"to {gain.high:+.3f}. More patches, from more slides, would settle that."
    )
