import pytest

from sentinode.errors import InputError, UsageError
from sentinode.train import plan_sweep, run_sweep
from tests.made import rows_of


@pytest.mark.parametrize(("study", "count"), [("optimizers", 72), ("batch-size", 20)])
def test_each_cell_of_a_paper_is_planned_once(tmp_path, study, count):
    sweep = run_sweep(plan_sweep(study), tmp_path / "no data needed", tmp_path, dry_run=True).sweep
    rows = rows_of(tmp_path / "results.csv")
    assert [row["status"] for row in rows] == ["planned"] * count
    planned = {(row["backbone"], row["optimizer"], float(row["lr"]), int(row["batch_size"])) for row in rows}
    assert planned == {(row.backbone, row.optimizer, row.lr, row.batch_size) for row in sweep.published}
    assert sweep.scaled_down == ()


def test_scaling_down_is_recorded():
    only = ["method=milestones,lr-p8-g2", "backbone=vgg16_small"]
    sweep = plan_sweep("early-stopping-cifar", only=only, epochs=10, limit=100, seeds=2).sweep
    assert [(cell.settings.seed, cell.settings.epochs, cell.settings.limit) for cell in sweep.cells] == [
        (0, 10, 100),
        (1, 10, 100),
    ] * 2
    assert sweep.cells[0].settings.milestones == (3, 6, 8)
    assert {"4 of the study's 195 cells", "2 of 5 seeds", "at most 10 epochs"} < set(sweep.scaled_down)


def test_only_matches_numbers_by_value_and_refuses_what_is_not_there():
    assert {cell.settings.lr for cell in plan_sweep("optimizers", only=["lr=1e-4"]).sweep.cells} == {0.0001}
    for term in ("lr=0.5", "colour=red", "lr"):
        with pytest.raises(UsageError, match="Choose from"):
            plan_sweep("optimizers", only=[term])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[axes]\nlr = [0.1, 0.1]", "repeats"),
        ("[axes]\nlr = [0.1", "not a valid study"),
        ("[axes]\nrate = [0.1]", "rate: Extra inputs"),
        ("[axes]\nlr = [-1]", "greater than 0"),
        ("[axes]\nseed = [1, 2]", "seeds = N"),
        ("[axes]\nbackbone = [3]", "backbone"),
        ("[settings]\nstopping = 3\n[axes]\nlr = [0.1]", "stopping"),
        ("seeds = 100000\n[axes]\nlr = [0.1]", "the limit is"),
    ],
)
def test_a_users_mistakes_name_the_file_and_cause(tmp_path, text, cause):
    path = tmp_path / "mine.toml"
    path.write_text(text)
    with pytest.raises(InputError, match=rf"mine\.toml.*{cause}"):
        plan_sweep(path)


def test_a_study_saved_on_windows_with_awkward_names(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_bytes('\ufeff[axes.kind]\r\n"../é <b>" = { lr = 0.5 }\r\n'.encode())
    [cell] = plan_sweep(path).sweep.cells
    assert (cell.settings.lr, cell.folder(tmp_path).parent) == (0.5, tmp_path / "runs")
