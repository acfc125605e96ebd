import pytest

from sentinode.eval.slide_evaluation import evaluate_slides
from sentinode.formats.slide import Content
from sentinode.serve.engines.choice import find_bundle
from tests.made_results import store_slide


class Site:
    def __init__(self, folder):
        self.folder, self.results, self.bundle = folder, folder / "results", "pcam-small"

    def store(self, slides, into="results", file=None, fitted=None, **options):
        """Each slide's content is its name, unless `file` says otherwise. Returns the last one's fingerprint."""
        model = find_bundle(self.bundle).manifest.sha256
        for name, scores in slides.items():
            stored = store_slide(self.folder / into, name, scores, model, **options)
            content = Content(stamp="", hashes=(file or name,))
            stored.result.model_copy(update={"content": content, "fitted": fitted}).write(stored.folder)
        return content.sha256

    def evaluate(self, labels, annotations=None, **options):
        if labels:
            options["labels"] = self.folder / "labels.csv"
            options["labels"].write_text(labels)
        return evaluate_slides(self.bundle, self.results, annotations, self.folder / "out", overwrite=True, **options)


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)
