"""The model card."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from sentinode import NOTICE, metrics
from sentinode.arrays import Floats, Ints
from sentinode.formats.bundle import Manifest
from sentinode.scores import decisions
from sentinode.wording import figure


def model_card(manifest: Manifest, logits: Floats, labels: Ints) -> str:
    """Markdown, from the manifest and the checkpoint's validation logits."""
    environment = Environment(
        loader=PackageLoader("sentinode.export", ""),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["figure"] = figure
    # Class names are the user's text, so they stand in code spans, where Markdown and HTML do nothing.
    environment.filters["code"] = lambda text: "`" + " ".join(text.replace("`", "'").split()) + "`"
    positive = manifest.data.positive
    decided = decisions(logits, positive, manifest.threshold)
    return environment.get_template("model-card.md.jinja").render(
        manifest=manifest,
        data=manifest.data,
        notice=NOTICE,
        notes=manifest.notes,
        patches=len(labels),
        auc=metrics.auc(logits, labels),
        sensitivity=metrics.recall(labels, decided, positive),
        specificity=None if positive is None else metrics.recall(labels, decided, 1 - positive),
    )
