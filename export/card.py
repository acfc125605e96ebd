"""The model card, and the other Markdown that is written with a bundle."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from sentinode import NOTICE, metrics
from sentinode.arrays import Floats, Ints
from sentinode.export.fitting.robustness import FAILING_LOSS, Robustness
from sentinode.formats.bundle import Manifest
from sentinode.logits import decisions
from sentinode.wording import figure


def markdown(template: str, **values: Any) -> str:
    """One of this package's templates, filled in."""
    environment = Environment(
        loader=PackageLoader("sentinode.export", ""),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["figure"] = figure
    # Class names are the user's text, so they stand in code spans, where Markdown and HTML do nothing.
    environment.filters["code"] = lambda text: "`" + " ".join(text.replace("`", "'").split()) + "`"
    return environment.get_template(template).render(notice=NOTICE, **values)


def model_card(
    manifest: Manifest, robustness: Robustness | None, valid: tuple[Floats, Ints] | None = None, site_report: str = ""
) -> str:
    """Markdown, from the manifest and either the validation logits and labels or an adapted model's report."""
    figures = {}
    if valid is not None:
        logits, labels = valid
        positive = manifest.data.positive
        decided = decisions(logits, positive, manifest.threshold)
        figures = {
            "patches": len(labels),
            "auc": metrics.auc(logits, labels),
            "sensitivity": metrics.recall(labels, decided, positive),
            "specificity": None if positive is None else metrics.recall(labels, decided, 1 - positive),
        }
    return markdown(
        "model-card.md.jinja",
        manifest=manifest,
        data=manifest.data,
        robustness=robustness,
        failing_loss=FAILING_LOSS,
        site_report=site_report,
        **figures,
    )
