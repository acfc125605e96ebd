"""The findings' rules, on sweeps whose outcomes are written by hand or taken from the papers' tables."""

import numpy as np
import pytest

from sentinode.eval.sweep_report import write_sweep_report
from sentinode.eval.sweep_report.claims import check_findings
from sentinode.eval.sweep_report.results import SweepResults
from sentinode.formats.run import Run
from sentinode.formats.sweep import HeldOut, Outcome
from sentinode.system.atomic import write_arrays
from sentinode.train import plan_sweep

LABELS = np.arange(200) % 2


@pytest.fixture
def stored(run, tmp_path):
    def store(study, figures, tested=True, **scale):
        """`figures` gives a cell's (validation figure, test figure, steps or epochs)."""
        sweep, outcomes = plan_sweep(study, **scale).sweep, {}
        for cell in sweep.cells:
            valid, test, length = figures(cell, sweep)
            outcomes[cell.name] = Outcome(
                status="finished",
                valid_auc=valid,
                valid_accuracy=valid,
                test=HeldOut(source="checkpoint", auc=test, accuracy=test, balanced_accuracy=test) if tested else None,
                best_epoch=1,
                epochs=length,
                steps_to_converge=length,
                seconds_to_converge=1,
            )
            logits = np.random.default_rng(0).normal(size=(200, 2)) + np.eye(2)[LABELS] * (
                cell.settings.backbone != "vgg16"
            )
            write_arrays(cell.folder(tmp_path) / "logits.npz", valid=logits, test=logits)
        write_arrays(tmp_path / "labels.npz", valid=LABELS, test=LABELS)
        write_arrays(tmp_path / "slides.npz")
        described = {"data": Run.read(run).data, "test_patches": "200 patches" if tested else None}
        sweep.with_outcomes(outcomes).model_copy(update=described).write(tmp_path)
        return SweepResults(tmp_path)

    return store


def verdicts(results):
    return [finding.verdict for finding in check_findings(results)]


def as_published(cell, sweep):
    wanted = cell.settings.model_dump(include={"backbone", "optimizer", "lr", "batch_size"})
    [auc] = [row.kaggle_test_auc for row in sweep.published if row.model_dump(exclude={"kaggle_test_auc"}) == wanted]
    return auc, auc, {"rmsprop": 2, "adagrad": 9}.get(cell.settings.optimizer, 5)


def as_opposite(cell, sweep):
    auc, _, steps = as_published(cell, sweep)
    return auc, 1 - auc, 12 - steps


def test_the_optimizer_papers_own_table(stored):
    results = stored("optimizers", as_published)
    assert verdicts(results) == ["held", "held", "held", "not held", "held"]
    assert results.sweep.winner().name == "densenet121_adamax_0.0001_seed0"
    assert "The paper: Kaggle test AUC" in write_sweep_report(results.folder).read_text()


def test_test_figures_decide_findings_but_never_the_winner(stored):
    results = stored("optimizers", as_opposite, only=["backbone=densenet121,resnet50"])
    assert verdicts(results) == ["not held", "not held", "not held", "held", "not held"]
    assert results.sweep.winner().name == "densenet121_adamax_0.0001_seed0"


def test_a_slice_says_what_it_cannot_test_and_keeps_validation_from_the_papers_figures(stored):
    results = stored(
        "optimizers", as_published, tested=False, only=["backbone=resnet50", "lr=1e-4", "optimizer=adam,nag"]
    )
    assert set(verdicts(results)) == {"not tested"}
    ours, papers = write_sweep_report(results.folder).read_text().split("<h2>The paper's Kaggle test AUC")
    assert (
        "scaled down" in ours and "Ours: validation AUC" in ours and "The paper:" not in ours and "Ours" not in papers
    )


@pytest.mark.parametrize(("figures", "verdict"), [(as_published, "held"), (as_opposite, "not held")])
def test_the_batch_size_papers_own_table(stored, figures, verdict):
    assert verdicts(stored("batch-size", figures)) == [verdict]


@pytest.mark.parametrize(
    ("accuracy", "epochs", "verdict"), [(0.695, 100, "held"), (0.68, 50, "not held"), (0.7, 101, "not held")]
)
def test_half_the_epochs(stored, accuracy, epochs, verdict):
    def figures(cell, _):
        return (0.7, 0.7, 200) if cell.axes["method"] == "milestones" else (accuracy, accuracy, epochs)

    assert verdicts(stored("early-stopping-cifar", figures, only=["backbone=vgg16_small"], seeds=1)) == [verdict]


@pytest.mark.parametrize(("lrbs_loss", "verdict"), [(0.02, "held"), (0.3, "not held")])
def test_lrbs_against_the_other_rules(stored, lrbs_loss, verdict):
    def figures(cell, _):
        loss = (lrbs_loss if cell.axes["method"] == "lrbs" else 0.2) * cell.axes["start"].endswith("100x")
        return 0.9 - loss, 0.9 - loss, 10

    assert verdicts(stored("early-stopping-medmnist", figures, only=["batch_size=64"], seeds=1)) == [verdict] * 2


def test_a_setting_that_mostly_diverges_does_not_win_on_its_survivor():
    sweep = plan_sweep("optimizers", only=["backbone=vgg16", "optimizer=adam", "lr=1e-3,1e-4"], seeds=2).sweep
    outcomes = [
        Outcome(status="finished", valid_auc=auc) if auc else Outcome(status="diverged")
        for auc in (0.99, None, 0.8, 0.9)
    ]
    sweep = sweep.with_outcomes({cell.name: outcome for cell, outcome in zip(sweep.cells, outcomes, strict=True)})
    assert sweep.winner().name == "vgg16_adam_0.0001_seed1"
