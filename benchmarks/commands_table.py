"""What `commands.py` times: a row for every command, and the two sizes of its inputs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Size:
    """How much of each input there is."""

    to_learn: int
    to_score: int
    cells: int
    slides: int
    downloads: int


SIZES = {
    "small": Size(to_learn=300, to_score=500, cells=2, slides=2, downloads=2),
    "large": Size(to_learn=5000, to_score=20_000, cells=12, slides=40, downloads=200),
}


@dataclass(frozen=True)
class Command:
    """A row of the table."""

    name: str
    #: The command line. It runs in the folder of one size's inputs, and writes to `{out}`.
    line: str
    #: What the table says of the input. It may name the fields of `Size`.
    input: str
    #: Where the large input is not just more of the same: its command line, and what the table says of it.
    large_line: str | None = None
    large_input: str | None = None
    #: The row whose output this one reads.
    needs: str | None = None
    #: For a server, the path that answers once it is ready.
    ready_path: str | None = None
    #: Whether pcam-small's engines have been built beforehand.
    has_engines: bool = True


_TO_LEARN = "{to_learn:,} PNG files"
_TO_SCORE = "{to_score:,} PNG files"
_SLIDES = "{slides} slides"

COMMANDS = (
    Command("doctor", "doctor", "None"),
    Command(
        "demo",
        "demo --out {out}",
        "Drawn",
        large_line="demo --data ../small/to-learn --out {out}",
        large_input=f"`--data`, {SIZES['small'].to_learn} PNG files",
    ),
    Command("data fetch", "data fetch camelyon17 * --mirror {mirror} --out {out}", "{downloads} files of 5 MB"),
    Command("data inspect", "data inspect to-score", _TO_SCORE),
    Command(
        "data extract", "data extract slides --annotations annotations --unannotated-are-normal --out {out}", _SLIDES
    ),
    Command("train", "train to-learn --backbone student --epochs 1 --mpp 0.972 --out {out}", _TO_LEARN),
    Command("distill", "distill pcam-small --data to-learn --epochs 1 --out {out}", _TO_LEARN),
    Command("sweep", "sweep study.toml grey.npz --out {out}", "{cells} cells"),
    Command("export", "export out/train --out {out}", "A run on {to_learn:,} files", needs="train"),
    Command("import", "import ../shufflenet.onnx --data to-learn --out {out}", _TO_LEARN),
    Command("adapt", "adapt pcam-small to-learn --out {out}", _TO_LEARN),
    Command("compile", "compile pcam-small --data to-learn", _TO_LEARN, has_engines=False),
    Command(
        "bench",
        "bench pcam-small --data to-score --runtime openvino --precision int8 --batch-size 64 --seconds 0.1",
        _TO_SCORE,
    ),
    Command("predict", "predict pcam-small to-score --out {out}/scores.csv", _TO_SCORE),
    Command("submit", "submit pcam-small kaggle --out {out}/submission.csv", _TO_SCORE),
    Command("eval", "eval pcam-small to-score --out {out}", _TO_SCORE),
    Command("slide", "slide pcam-small slides --cases cases.csv --out {out}", _SLIDES),
    Command(
        "eval of slides",
        "eval pcam-small out/slide --labels diagnoses.csv --annotations annotations --out {out}",
        _SLIDES,
        needs="slide",
    ),
    Command("review", "review out/slide --port {port}", _SLIDES, needs="slide", ready_path="/api/worklist"),
    Command(
        "serve",
        "serve pcam-small --port {port}",
        "`pcam-small`, compiled",
        large_line="serve out/import --port {port}",
        large_input="ShuffleNet, not compiled",
        needs="import",
        ready_path="/v2/health/ready",
    ),
)
