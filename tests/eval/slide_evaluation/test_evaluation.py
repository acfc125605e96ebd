import re
import shutil
from urllib.parse import unquote

import pytest
import typer
from sklearn.metrics import cohen_kappa_score

from sentinode.cases.actions import Action
from sentinode.cases.casebook import Casebook
from sentinode.cli.slide_evaluation import show
from sentinode.errors import InputError
from sentinode.formats.bundle import Manifest, bundle_folder
from sentinode.formats.slide import SlideBatch
from tests.made import rows_of
from tests.made_results import RULE, scores_with, store_refused
from tests.made_slides import rectangle, write_asap

MACRO, MICRO, NOTHING = scores_with(0.99, 2.5), scores_with(0.99, 0.5), scores_with()
OUTLINE = ("Tumor", rectangle(90, 60, 620, 170))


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
    assert [refusal.source for refusal in result.refused] == ["/gone/broken.tif", "/gone/unlabelled.tif", "absent"]
    assert figures["verdicts"]["tumour"] == {"lesion": 1, "suspicious": 1, "incomplete": 0, "clear": 1, "not_scored": 1}
    [broken] = [row for row in rows_of(site.folder / "out/scores.csv") if row["slide"] == "broken"]
    assert (broken["label"], broken["probability"], broken["status"]) == ("1", "", "refused")
    assert "Tumour slides that were not scored: broken" in result.report.read_text()
    assert "It is damaged." in result.report.read_text()


def test_a_few_slides_with_no_error_get_no_interval_of_zero_width(site):
    site.store({"patient_000_node_0": MICRO, "patient_001_node_0": NOTHING, "patient_002_node_0": NOTHING})
    result = site.evaluate("slide,label\npatient_000_node_0,micro\npatient_001_node_0,0\npatient_002_node_0,0\n")
    assert (result.metrics["auc"], result.metrics["auc_interval"]) == (1, None)
    assert (result.metrics["stages"]["kappa"], result.metrics["stages"]["kappa_interval"]) == (1, None)
    assert re.findall(r"too few (\w+) for an interval", result.report.read_text()) == ["slides", "cases"]


def test_a_tumour_slide_with_no_annotation_is_not_taken_for_normal(site):
    site.store({"marked": MICRO, "unmarked": MICRO, "normal": NOTHING})
    marks = write_asap(site.folder / "marked.xml", OUTLINE)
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


def test_a_laboratorys_categories_are_read_and_a_mistyped_case_is_listed(site, capsys):
    for number, scores in enumerate([MACRO, MACRO, NOTHING, MICRO]):
        site.store({f"slide-{number}": scores}, case=f"S27-010{number}", node="A1")
    result = site.evaluate("case,stage\nS27-0100,pN1a(sn)\ns27-0101,ypN1a\nS27-0102,pN0(i-)\nS27-0130,pN1mi\n")
    assert (result.metrics["stages"]["exact"], result.metrics["stages"]["cases"]) == (3, 3)
    assert (result.metrics["tumour_cases"]["sensitivity_counts"], result.metrics["slides"]) == ((2, 2), 1)
    with pytest.raises(typer.Exit) as ended:
        show(result)
    assert ended.value.exit_code == 3
    assert "S27-0130 in labels.csv is none of the cases" in capsys.readouterr().err
    assert [refusal.source for refusal in result.refused] == ["/gone/slide-3.tif", "S27-0130"]


def test_the_stages_and_the_slides_are_those_of_the_ledger(site):
    site.store({"blurred": NOTHING, "sharp": MICRO, "fat": NOTHING}, case="A", node="1")
    site.store({"misfiled": MACRO}, case="A", node="2")
    casebook = Casebook(site.results)
    places = {
        "sharp": {"case": "A", "node": "1", "repeats": "blurred"},
        "fat": {"case": "A", "node": "3", "nodes": 0},
        "misfiled": {"case": "B", "node": "1"},
    }
    for slide, place in places.items():
        casebook.record(Action(key=slide.zfill(16), reviewer="R", kind="assign", slide=slide, place=place))
    result = site.evaluate("slide,label\nblurred,micro\nsharp,micro\nmisfiled,macro\nA,pN1mi\nB,pN1a\n")
    assert (sorted(result.metrics["set_aside"]), result.refused) == (["blurred", "fat"], ())
    assert (result.metrics["sensitivity_counts"], result.metrics["stages"]["exact"]) == ((2, 2), 2)


def test_a_slide_is_normal_only_when_someone_says_so(site):
    site.store({"marked": MICRO, "forgotten": MICRO, "empty": NOTHING})
    write_asap(site.folder / "marks/marked.xml", OUTLINE)
    write_asap(site.folder / "marks/empty.xml")
    result = site.evaluate(None, site.folder / "marks")
    assert (result.metrics["slides"], len(result.refused)) == (1, 2)
    assert site.evaluate(None, site.folder / "marks", unannotated_are_normal=True).metrics["specificity"] == 0.5


def test_froc_ranks_all_the_spots_and_misses_the_lesions_of_unscored_slides(site):
    site.store({"faint": scores_with(0.7), "normal": scores_with(0.6)})
    store_refused(site.results, "broken")
    write_asap(site.folder / "marks/faint.xml", OUTLINE)
    write_asap(site.folder / "marks/broken.xml", ("Tumor", rectangle(0, 0, 3000, 3000)))
    figures = site.evaluate("slide,label\nnormal,0\n", site.folder / "marks").metrics
    assert (figures["sensitivity"], figures["false_positives_per_slide"]) == (0, 0)
    assert (figures["lesions"], figures["froc"]) == (2, 0.5)


def test_the_report_says_what_was_missed_and_links_each_slide(site):
    site.store({"found": MICRO, "<lost> #1": NOTHING, "normal": NOTHING})
    (site.results / "<lost> #1/report.html").write_text("the slide's page")
    report = site.evaluate("slide,label\nfound,1\n<lost> #1,1\nnormal,0\n").report
    page = report.read_text()
    [link] = set(re.findall(r'href="([^"]+)"', page))
    assert (report.parent / unquote(link)).read_text() == "the slide's page"
    assert page.count("<b>Missed</b>") == 1 and "<lost>" not in page


def test_what_the_model_was_fitted_on_is_left_out_under_any_name_with_its_case(site):
    learned = site.store({"first-name": MICRO}, into="learning", file="glass")
    site.bundle = shutil.copytree(bundle_folder("pcam-small"), site.folder / "adapted")
    Manifest.read(site.bundle).model_copy(update={"fitted_on": (learned,)}).sealed().write(site.bundle)
    site.store({"renamed": MICRO}, file="glass", case="A", node="1")
    site.store({"next-level": MICRO}, case="A", node="1")
    labels = "slide,label\nrenamed,micro\nnext-level,micro\nfirst-name,micro\n"
    with pytest.raises(InputError, match="was fitted on next-level, renamed"):
        site.evaluate(labels)
    site.store({"first-name": NOTHING}, file="other glass", case="B", node="1")
    result = site.evaluate(labels)
    assert result.metrics["fitted_on"] == {"next-level": "model", "renamed": "model"}
    assert (result.metrics["sensitivity_counts"], result.metrics["stages"]["cases"]) == ((0, 1), 1)
    assert "the model was fitted on them or on their cases: next-level, renamed" in result.report.read_text()


def test_two_models_are_compared_on_the_slides_that_neither_was_fitted_on(site, capsys):
    site.store({"a": MICRO, "b": MACRO, "c": NOTHING, "d": NOTHING, "learned": MICRO, "new": NOTHING})
    site.store({"a": MICRO, "b": scores_with(0.6), "d": NOTHING}, into="theirs")
    site.store({"c-renamed": MICRO}, into="theirs", file="c")
    site.store({"learned": MICRO}, into="theirs", fitted="model")
    site.store({"new": MICRO}, into="theirs", file="a namesake")
    SlideBatch().write(site.folder / "theirs")
    result = site.evaluate("slide,label\na,1\nb,1\nc,0\nd,0\nlearned,1\nnew,0\n", against=site.folder / "theirs")
    compared = result.metrics["comparison"]
    assert [(row["slide"], row["this"], row["other"]) for row in compared["differences"]] == [
        ("b", "macrometastasis", "suspicious"),
        ("c", "clear", "micrometastasis"),
    ]
    # Of the other's four pairs of a tumour and a normal slide, two are in order and one is a tie.
    assert (compared["this"]["slides"], compared["other"]["auc"], compared["lead"]) == (4, 0.625, 0.375)
    assert (compared["fitted_on"], [refusal.source for refusal in result.refused]) == (["learned"], ["/gone/new.tif"])
    with pytest.raises(typer.Exit):
        show(result)
    assert "They differ on 2 slides" in capsys.readouterr().out
    assert "They differ on 2 slides" in result.report.read_text()
