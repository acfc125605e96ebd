"""`sentinode train`, `distill` and `sweep`."""

import ast
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from sentinode.cli import options
from sentinode.cli.terminal import TERMINAL
from sentinode.errors import Refusal, SentinodeError, UsageError
from sentinode.wording import count, figure

if TYPE_CHECKING:
    from sentinode.train.runs.folds import CrossValidated
    from sentinode.train.runs.single import Trained
    from sentinode.train.sweeps.running import Swept

BackboneArguments = Annotated[
    list[str] | None, Option(metavar="KEY=VALUE", help="An argument for timm.create_model. May be repeated.")
]
InputSize = Annotated[
    int | None, Option(help="The side to which a timm network resizes patches. [default: the nearest]")
]
Recipe = Annotated[str, Option(help="robust, whole-slide, paper, small-image or plain.")]
Weights = Annotated[
    str | None, Option(help="What to start from: pretrained, none, a run, a bundle, or a file of weights for the base.")
]


def train(
    data: options.Data,
    out: options.OutFolder,
    backbone: Annotated[
        str | None,
        Option(
            help="vgg16, inception_v3, resnet50, densenet121, resnet18, a small network, "
            "or timm/NAME for any of timm's. [default: resnet18]"
        ),
    ] = None,
    backbone_arg: BackboneArguments = None,
    input_size: InputSize = None,
    folds: Annotated[int | None, Option(help="Train this many runs, each without one fold of the patches.")] = None,
    optimizer: Annotated[
        str | None,
        Option(
            help="nag, adagrad, rmsprop, adam, adamax, nadam, sgd, momentum, adamw or muon. [default: the recipe's]"
        ),
    ] = None,
    lr: options.Rate = None,
    batch_size: options.TrainBatch = None,
    epochs: options.Epochs = 10,
    recipe: Recipe = "robust",
    weights: Weights = None,
    weight_decay: Annotated[float | None, Option(help="[default: 0.05 for adamw, otherwise 0]")] = None,
    train_blocks: Annotated[int | None, Option(help="Train only the head and this many of the last blocks.")] = None,
    stopping: Annotated[str, Option(help="early, lrbs or fixed.")] = "early",
    patience: Annotated[
        int | None, Option(help="Epochs without gain before the rule acts. [default: 3, or 10 beyond 15 epochs]")
    ] = None,
    gamma: Annotated[float | None, Option(help="What lrbs divides its patience by. [default: 2]")] = None,
    watch: Annotated[str | None, Option(help="accuracy, loss or auc, on validation. [default: the recipe's]")] = None,
    limit: options.Limit = None,
    seed: options.Seed = None,
    valid_fraction: Annotated[
        float | None, Option(help="The share to validate on, where the data has no such split. [default: 0.2]")
    ] = None,
    groups: options.Groups = None,
    positive: options.Positive = None,
    spacing_um: options.Spacing = None,
    device: options.Device = "auto",
    threads: options.Threads = None,
    workers: options.Workers = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Train one model, or one for each fold. Run again, it continues."""
    from sentinode.formats.data import DataOptions
    from sentinode.train import train, train_folds

    arguments: dict[str, Any] = {
        "backbone": backbone,
        "backbone_args": _parse_backbone_arguments(backbone_arg or []),
        "input_size": input_size,
        "optimizer": optimizer,
        "lr": lr,
        "batch_size": batch_size,
        "epochs": epochs,
        "recipe": recipe,
        "weights": weights,
        "weight_decay": weight_decay,
        "train_blocks": train_blocks,
        "stopping": {"rule": stopping, "patience": patience, "gamma": gamma, "watch": watch},
        "limit": limit,
        "seed": seed,
        "groups": groups,
        "options": DataOptions.checked(positive=positive, spacing_um=spacing_um, valid_fraction=valid_fraction),
        "device": device,
        "threads": threads,
        "workers": workers,
        "overwrite": overwrite,
        "progress": TERMINAL,
    }
    if folds is None:
        _report_run(train(data, out, **arguments), out)
    else:
        _report_folds(train_folds(data, out, folds, **arguments), out)


def _parse_backbone_arguments(terms: list[str]) -> dict[str, Any]:
    """KEY=VALUE terms as a dictionary. A value that is not a Python literal, true or false is taken as text."""
    arguments = {}
    for term in terms:
        key, equals, value = term.partition("=")
        if not equals:
            raise UsageError(f"--backbone-arg takes KEY=VALUE, not {term!r}.")
        try:
            literal = ast.literal_eval(value)
        except (ValueError, SyntaxError):
            literal = {"true": True, "false": False}.get(value, value)
        arguments[key.strip()] = literal
    return arguments


def distill(
    teachers: Annotated[list[Path], Argument(help="Runs, folds or sweeps that share one split, or bundles.")],
    out: options.OutFolder,
    data: Annotated[
        Path | None, Option(help="The runs' data, if it has moved. For bundles, any labelled data.")
    ] = None,
    backbone: Annotated[str, Option(help="The student's: any that `train` takes.")] = "student",
    backbone_arg: BackboneArguments = None,
    input_size: InputSize = None,
    recipe: Recipe = "robust",
    weights: Weights = None,
    epochs: options.Epochs = 40,
    lr: options.Rate = None,
    batch_size: options.TrainBatch = None,
    limit: options.Limit = None,
    seed: options.Seed = None,
    groups: options.Groups = None,
    device: options.Device = "auto",
    threads: options.Threads = None,
    workers: options.Workers = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Train the small student from one or more teachers."""
    from sentinode.train import distill

    trained = distill(
        teachers,
        out,
        data=data,
        groups=groups,
        backbone=backbone,
        backbone_args=_parse_backbone_arguments(backbone_arg or []),
        input_size=input_size,
        recipe=recipe,
        weights=weights,
        epochs=epochs,
        lr=lr,
        batch_size=batch_size,
        limit=limit,
        seed=seed,
        device=device,
        threads=threads,
        workers=workers,
        overwrite=overwrite,
        progress=TERMINAL,
    )
    _report_run(trained, out)


def _report_run(trained: "Trained", out: Path) -> None:
    run = trained.run
    if run.best is not None:
        TERMINAL.say(f"{out} keeps epoch {run.best.epoch}, with validation AUC {figure(run.best.valid_auc)}.")
    if run.status == "diverged":
        raise SentinodeError(f"{out} diverged in epoch {len(run.history) + 1}. Train with a lower --lr.")
    TERMINAL.finish(trained.refused)


def _report_folds(validated: "CrossValidated", out: Path) -> None:
    from sentinode.formats.folds import OUT_OF_FOLD

    figures = validated.out_of_fold
    by_fold = ", ".join(figure(auc) for auc in figures.fold_aucs)
    TERMINAL.say(f"Out-of-fold AUC {figure(figures.auc)} on {figures.patches:,} patches. By fold: {by_fold}.")
    TERMINAL.say(f"The scores are in {out / OUT_OF_FOLD}. Exporting {out} averages the folds.")
    TERMINAL.finish(validated.refused)


def sweep(
    study: Annotated[
        str, Argument(help="optimizers, batch-size, early-stopping-cifar, early-stopping-medmnist, or a TOML file.")
    ],
    data: options.Data,
    out: options.OutFolder,
    only: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="Add only these cells to --out. May be repeated.")
    ] = None,
    epochs: options.Epochs = None,
    limit: options.Limit = None,
    seeds: Annotated[int | None, Option(help="How many seeds to run each cell with.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Write the plan to results.csv, and train nothing.")] = False,
    test_data: Annotated[
        Path | None,
        Option(help="PCam's folder, whose valid and test patches are Kaggle's test set. For reporting only."),
    ] = None,
    pack: Annotated[int | None, Option(min=1, help="Cells trained at once from one stream. [default: 6]")] = None,
    cluster: Annotated[str | None, Option(help="A Ray cluster's address, or local.")] = None,
    groups: options.Groups = None,
    positive: options.Positive = None,
    spacing_um: options.Spacing = None,
    device: options.Device = "auto",
    threads: options.Threads = None,
    workers: options.Workers = None,
    overwrite: options.Overwrite = False,
    engines: Annotated[bool, Option(help="Take the winners' test figures from compiled engines.")] = True,
) -> None:
    """Run a study. Run again, it does only what is missing."""
    from sentinode.train import plan_sweep, run_sweep

    plan = plan_sweep(study, only=only or (), epochs=epochs, limit=limit, seeds=seeds)
    swept = run_sweep(
        plan,
        data,
        out,
        dry_run=dry_run,
        test_data=test_data,
        pack=pack,
        cluster=cluster,
        groups=groups,
        positive=positive,
        spacing_um=spacing_um,
        device=device,
        threads=threads,
        workers=workers,
        overwrite=overwrite,
        engines=engines,
        progress=TERMINAL,
    )
    if dry_run:
        TERMINAL.say(f"The plan of {len(swept.sweep.cells)} cells is in {out / 'results.csv'}.")
    else:
        _report_sweep(swept)


def _report_sweep(swept: "Swept") -> None:
    ended = swept.sweep.so_far()
    unfinished = len(swept.sweep.cells) - len(ended.cells)
    if unfinished:
        TERMINAL.note(f"Another slice has left {count(unfinished, 'cell')} unfinished. Run it again before exporting.")
    winner = ended.winner()
    TERMINAL.say(f"The winner on validation is {winner.name}, with AUC {figure(winner.outcome.valid_auc)}.")
    test = winner.outcome.test
    if test is not None:
        TERMINAL.say(f"Its test AUC is {figure(test.auc)} ({test.source}).")
    TERMINAL.say(f"Report: {swept.report}")
    failed = [cell for cell in ended.cells if cell.outcome.status == "failed"]
    failures = [Refusal(cell.name, f"failed: {cell.outcome.reason}") for cell in failed]
    TERMINAL.finish([*swept.refused, *failures])
