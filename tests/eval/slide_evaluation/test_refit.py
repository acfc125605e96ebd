import numpy as np
import pytest

from sentinode.cli.slide_evaluation import show
from sentinode.errors import UsageError
from sentinode.eval.slide_evaluation.refit import assign_folds
from sentinode.formats.rule import FittedRule, read_rule
from sentinode.slides.findings.verdict import verdict_of
from sentinode.slides.results.stored import read_results
from tests.made_results import scores_with


def store_both_kinds(site, tumour, normal, **options):
    """A slide for each of these probabilities, and their table."""
    slides = {f"tumour-{number}": scores_with(score) for number, score in enumerate(tumour)}
    slides |= {f"normal-{number}": scores_with(score) for number, score in enumerate(normal)}
    site.store(slides, **options)
    return "slide,label\n" + "".join(f"{name},{name.split('-')[0]}\n" for name in slides)


def test_a_refit_reports_what_held_out_slides_got_and_what_clear_would_take(site, capsys):
    """One normal slide scores just under the tumour. Only a rule that has seen it spares it."""
    labels = store_both_kinds(site, [0.99] * 10, [0.98] + [0.6] * 9, fitted="rule")
    result = site.evaluate(labels, refit_specificity=1)
    refit = result.metrics["refit"]
    assert 0.98 < refit["rule"]["threshold"] < 0.99
    assert (refit["sensitivity"], refit["specificity"], refit["rule"]["clear"]) == (1, 0.9, None)
    # The rule that scanned them was fitted on them, so they count only towards the new one.
    assert (result.metrics["slides"], len(FittedRule.read(site.folder / "out").fitted_on)) == (0, 20)
    show(result)
    assert "299 cases with a tumour slide that was judged whole. These 10 can show 0.741" in capsys.readouterr().out


@pytest.mark.parametrize(("faintest", "cleared"), [(0.3, 4), (0.8, 8)])
def test_a_calibrated_rule_clears_the_slides_under_its_limit_and_no_others(site, capsys, faintest, cleared):
    labels = store_both_kinds(site, [faintest] + [0.99] * 9, [0.1] * 4 + [0.4, 0.4, 0.7, 0.7, 0.85, 0.85])
    result = site.evaluate(labels, refit_specificity=1, sensitivity=0.7)
    saved = FittedRule.read(site.folder / "out")
    verdicts = {slide.name: verdict_of("ok", slide.findings_under(saved.rule)) for slide in read_results(site.results)}
    assert [name for name, verdict in verdicts.items() if verdict == "clear"] == [f"normal-{n}" for n in range(cleared)]
    assert result.metrics["refit"]["clear"]["normal_cleared_counts"] == (cleared, 10)
    # Held out, the faintest tumour is under the others' limit.
    assert result.metrics["refit"]["not_clear"]["sensitivity"] == 0.9
    show(result)
    assert f"{cleared} of 10" in capsys.readouterr().out and "at most 30% of such cases" in result.report.read_text()
    with pytest.raises(UsageError, match="at a stride of 32"):
        read_rule(site.folder / "out", saved.model_sha256, stride=64)


def test_a_case_stays_in_one_fold_and_every_fold_has_both_kinds():
    cases = np.repeat(list("abcdefghij"), 3)
    labels = np.array([0, 0, 0, 1, 0, 1] * 5)
    folds = assign_folds(cases.tolist(), labels)
    assert len(set(zip(cases, folds, strict=True))) == 10
    assert all(set(labels[folds == fold]) == {0, 1} for fold in range(5))
