"""What a sweep's report says, on a stored sweep whose outcomes are made up."""

import re
import tarfile
from pathlib import Path

import numpy as np
import pytest

from sentinode.eval.sweep_report import write_sweep_report
from sentinode.formats.sweep import Cell, HeldOut, Outcome, Sweep
from sentinode.system.atomic import write_arrays

LABELS = np.arange(60) % 2


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    with tarfile.open(Path(__file__).parents[2] / "format-1.tar.xz") as archive:
        archive.extract("sweep/sweep.json", folder, filter="data")
    return Sweep.read(folder / "sweep")


def report(template, folder, aucs):
    """`aucs` has, for each optimizer and rate, the validation and test AUC of each seed."""
    cells = []
    for (optimizer, lr), seeds in aucs.items():
        for seed, (valid, test) in enumerate(seeds):
            held_out = HeldOut(source="checkpoint", auc=test, accuracy=test, balanced_accuracy=test)
            times = {"best_epoch": 1, "epochs": 1, "steps_to_converge": 4, "seconds_to_converge": 1}
            cell = Cell(
                name=f"{optimizer}_{lr}_seed{seed}",
                axes={"optimizer": optimizer, "lr": str(lr)},
                settings=template.cells[0].settings.model_copy(update={"optimizer": optimizer, "lr": lr, "seed": seed}),
                outcome=Outcome(status="finished", valid_auc=valid, valid_accuracy=valid, test=held_out, **times),
            )
            logits = np.eye(2)[LABELS] * (test > 0.8)
            write_arrays(cell.folder(folder) / "logits.npz", valid=logits, test=logits)
            cells.append(cell)
    write_arrays(folder / "labels.npz", valid=LABELS, test=LABELS)
    write_arrays(folder / "slides.npz")
    template.model_copy(update={"cells": tuple(cells), "test_patches": "60 patches"}).write(folder)
    return " ".join(write_sweep_report(folder).read_text().split())


def test_a_winner_that_loses_on_test_is_marked_and_has_no_lead(template, tmp_path):
    page = report(template, tmp_path, {("adam", 0.1): [(0.95, 0.7)], ("nag", 0.1): [(0.75, 0.9)]})
    marked = re.findall(r"<td[^>]*>★ ([^<]+)", page)
    assert marked == ["0.7000", "0.7000", "0.9500", "adam", "adam_0.1_seed0"]
    assert "Another setting (optimizer nag, lr 0.1) has the highest test AUC" in page
    assert "test AUC is 0.5000 lower" in page and " lead " not in page
    assert "spread" not in page.partition("<body>")[2]


@pytest.mark.parametrize(
    ("winner", "runner_up", "verdict"),
    [
        ([0.9], [0.7], "does not show which setting is better"),
        ([0.95, 0.6, 0.9], [0.7, 0.75, 0.78], "seeds alone could explain"),
        ([0.9, 0.91, 0.92], [0.7, 0.71, 0.72], "larger than seeds explain"),
    ],
)
def test_a_better_checkpoint_is_a_better_setting_only_across_seeds(template, tmp_path, winner, runner_up, verdict):
    aucs = {("adam", 0.1): [(auc, auc) for auc in winner], ("nag", 0.1): [(auc, auc) for auc in runner_up]}
    page = report(template, tmp_path, aucs)
    assert "its checkpoint is the better" in page and "after 4 steps" in page and verdict in page


def test_a_grid_with_gaps_keeps_its_columns_and_gives_one_rate_no_spread(template, tmp_path):
    aucs = {("adam", 0.1): [(0.9, 0.9)], ("adam", 0.01): [(0.7, 0.7)], ("nag", 0.01): [(0.6, 0.6)]}
    page = report(template, tmp_path, aucs)
    assert re.search(r"<th>nag</th><td[^>]*>not run</td><td[^>]*>0.6000</td>", page)
    assert "<td>0.2000</td>" in page and "<td>one rate</td>" in page
