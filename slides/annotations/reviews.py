"""What reviewers have decided about a folder's slides, as far as a model can learn from it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from sentinode.slides.annotations.cutting import Labels


@dataclass(frozen=True)
class Reviews:
    """By the slides' names in their results. `sentinode.review.labels.read_reviews` gives it."""

    #: Whether each slide of a signed case has tumour.
    signed: Mapping[str, bool] = field(default_factory=dict)
    #: Where tumour was accepted, and where a finding was seen and rejected.
    labels: Mapping[str, Labels] = field(default_factory=dict)
