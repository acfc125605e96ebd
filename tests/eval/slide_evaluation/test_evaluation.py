import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score

from sentinode.errors import InputError
from sentinode.eval.slide_evaluation import evaluate_slides
from sentinode.eval.slide_evaluation.labels import read_slide_labels
from sentinode.eval.slide_evaluation.refit import assign_folds
from sentinode.serve.choice import find_bundle
from tests.made import rows_of
from tests.made_results import RULE, scores_with, store_refused, store_slide
from tests.made_slides import rectangle, write_asap

MACRO, MICRO, NOTHING = scores_with(0.99, 2.5), scores_with(0.99, 0.5), scores_with()


class Site:
    def __init__(self, folder):
        self.folder, self.results = folder, folder / "results"

    def store(self, slides, **options):
        for name, scores in slides.items():
            store_slide(self.results, name, scores, find_bundle("pcam-small").manifest.sha256, **options)

    def evaluate(self, labels, annotations=None, **options):
        (self.folder / "labels.csv").write_text(labels)
        options["labels"] = self.folder / "labels.csv"
        return evaluate_slides("pcam-small", self.results, annotations, self.folder / "out", **options)


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


@pytest.mark.parametrize(
    ("text", "tumour"),
    [
        ("slide,label\ntest_001,1\ntest_002,0\n", "tumour"),
        ("\ufeffOur slides;;\r\nLabel;Slide;Note\r\n1,0;test_001;x\r\n0,0;test_002;\r\n", "tumour"),
        ("slide,diagnosis\ntest_001,Isolated tumour cells\ntest_002,No tumour\n", "isolated_cells"),
        ("image,type,class,center\ntest_001,tumor,micro,0\ntest_002,normal,negative,1\n", "micrometastasis"),
        ("test_001,Tumor,IDC,Macro\ntest_002,Normal,DCIS,None\n", "macrometastasis"),
        ("test_001;Tumor;IDC;Macro;\r\n\r\ntest_002;Normal\r\n", "macrometastasis"),
    ],
)
def test_diagnoses_as_sites_and_camelyon16_have_them(tmp_path, text, tumour):
    (tmp_path / "labels.csv").write_bytes(text.encode())
    assert read_slide_labels(tmp_path / "labels.csv").slides == {"test_001": tumour, "test_002": "none"}


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ("slide,label\na,2\n", "no diagnosis: '2' for a"),
        ("slide,label\na,tumour\na.tif,normal\n", "two labels"),
        ("slide,label\nb,tumour\n", "names none of the slides"),
        ("a,tumour\n", "no header row"),
    ],
)
def test_diagnoses_that_cannot_be_right_name_the_cause(site, labels, cause):
    site.store({"a": MICRO})
    with pytest.raises(InputError, match=cause):
        site.evaluate(labels)


def test_diagnoses_alone_give_both_sensitivities_and_show_what_was_not_scored(site):
    site.store({"found": MICRO, "faint": scores_with(0.7), "lost": NOTHING, "normal": NOTHING, "unlabelled": MICRO})
    site.store({"busy": scores_with(0.6)})
    store_refused(site.results, "broken")
    result = site.evaluate("slide,label\nfound,1\nfaint,1\nlost,1\nbroken,1\nabsent,1\nnormal,0\nbusy,0\n")
    figures = result.metrics
    assert (figures["sensitivity_counts"], figures["specificity_counts"]) == ((1, 3), (2, 2))
    assert (figures["not_clear"]["sensitivity_counts"], figures["not_clear"]["specificity_counts"]) == ((2, 3), (1, 2))
    assert (figures["unscored_tumour_slides"], figures["sensitivity_with_unscored"]) == (["broken"], 0.25)
    assert (figures["unmatched_tumour_labels"], figures["froc"]) == (["absent"], None)
    assert [refusal.source for refusal in result.refused] == ["/gone/broken.tif", "/gone/unlabelled.tif"]
    [broken] = [row for row in rows_of(site.folder / "out/scores.csv") if row["slide"] == "broken"]
    assert (broken["label"], broken["probability"], broken["status"]) == ("1", "", "refused")
    assert "Tumour slides that were not scored: broken" in result.report.read_text()
    assert "It is damaged." in result.report.read_text()


def test_a_few_slides_with_no_error_get_no_interval_of_zero_width(site):
    site.store({"patient_000_node_0": MICRO, "patient_001_node_0": NOTHING, "patient_002_node_0": NOTHING})
    result = site.evaluate("slide,label\npatient_000_node_0,micro\npatient_001_node_0,0\npatient_002_node_0,0\n")
    assert (result.metrics["auc"], result.metrics["auc_interval"]) == (1, None)
    assert (result.metrics["stages"]["kappa"], result.metrics["stages"]["kappa_interval"]) == (1, None)
    assert result.report.read_text().count("too few errors for an interval") == 2


def test_a_tumour_slide_with_no_annotation_is_not_taken_for_normal(site):
    site.store({"marked": MICRO, "unmarked": MICRO, "normal": NOTHING})
    marks = write_asap(site.folder / "marked.xml", ("Tumor", rectangle(90, 60, 620, 170)))
    figures = site.evaluate("slide,label\nmarked,1\nunmarked,1\nnormal,0\n", marks).metrics
    assert (figures["tumour_slides"], figures["excluded_from_froc"]) == (2, ["unmarked"])
    assert (figures["froc"], figures["false_positives_per_slide"]) == (1, 0)
    with pytest.raises(InputError, match="labelled normal, and its annotation marks tumour"):
        site.evaluate("slide,label\nmarked,0\n", marks)


@pytest.mark.parametrize("with_stages", [True, False])
def test_camelyon17s_labels_give_kappa_over_the_cases_that_are_whole(site, with_stages):
    cases = [
        ("pN1", ["macro", "negative"], [MACRO, NOTHING]),
        ("pN1", ["macro", "micro"], [MICRO, MICRO]),
        ("pN0", ["negative", "negative"], [NOTHING, NOTHING]),
        ("pN0(i+)", ["itc", "negative"], [NOTHING, MICRO]),
        ("pN1mi", ["negative", "micro"], [NOTHING]),
        ("pN1", ["negative", "macro"], [NOTHING]),
    ]
    labels = "patient,stage\n"
    for number, (stage, diagnoses, scans) in enumerate(cases):
        labels += f"patient_00{number}.zip,{stage}\n" if with_stages else ""
        labels += "".join(f"patient_00{number}_node_{node}.tif,{each}\n" for node, each in enumerate(diagnoses))
        site.store({f"patient_00{number}_node_{node}": scores for node, scores in enumerate(scans)})
    store_refused(site.results, "patient_004_node_1")
    stages = site.evaluate(labels).metrics["stages"]
    expected = cohen_kappa_score([3, 3, 0, 1], [3, 2, 0, 2], labels=range(5), weights="quadratic")
    assert stages["kappa"] == pytest.approx(expected)
    assert (stages["exact"], stages["too_low"], stages["too_high"]) == (2, 1, 1)
    assert [(case["case"], case["proposed"]) for case in stages["left_out"]] == [
        ("patient_004", "pNX"),
        ("patient_005", "pN0"),
    ]


def test_slides_of_different_rules_are_not_put_together(site):
    site.store({"a": MICRO, "b": NOTHING})
    site.store({"c": MICRO}, rule=RULE.model_copy(update={"threshold": 0.8}))
    with pytest.raises(InputError, match="a and c were scanned with a different lesion rule"):
        site.evaluate("slide,label\na,1\nb,0\nc,1\n")
    assert site.evaluate("slide,label\na,1\nb,0\nc,1\n", exclude=["c"]).metrics["slides"] == 2


def test_a_refit_reports_what_held_out_slides_got(site):
    """One normal slide scores just under the tumour. Only a rule that has seen it spares it."""
    site.store({f"tumour-{number}": scores_with(0.99) for number in range(10)})
    site.store({f"normal-{number}": scores_with(0.98 if number == 0 else 0.6) for number in range(10)})
    labels = "".join(f"{kind}-{number},{kind}\n" for kind in ("tumour", "normal") for number in range(10))
    refit = site.evaluate("slide,label\n" + labels, refit_specificity=1).metrics["refit"]
    assert 0.98 < refit["rule"]["threshold"] < 0.99
    assert (refit["sensitivity"], refit["specificity"]) == (1, 0.9)


def test_a_case_stays_in_one_fold_and_every_fold_has_both_kinds():
    cases = np.repeat(list("abcdefghij"), 3)
    labels = np.array([0, 0, 0, 1, 0, 1] * 5)
    folds = assign_folds(cases.tolist(), labels)
    assert len(set(zip(cases, folds, strict=True))) == 10
    assert all(set(labels[folds == fold]) == {0, 1} for fold in range(5))
