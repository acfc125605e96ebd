"""Every command as a whole process, on a small and a large input: seconds, CPU seconds and peak memory.

python benchmarks/commands.py DATA [--scratch FOLDER] [--only COMMAND ...]

DATA has labelled 96 px patches, from which the inputs are made. With --scratch, they are kept for the next run.
The large `demo` starts from a pretrained ResNet18, which it downloads the first time.
"""

import argparse
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from dataclasses import asdict
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.request import urlopen

from commands_table import COMMANDS, SIZES, Command
from processes import SENTINODE, Timed, free_port, timed

BY_NAME = {command.name: command for command in COMMANDS}


class QuietFiles(SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def serving_files(folder: Path) -> Iterator[str]:
    """Yields the address of a local server of the folder's files."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietFiles, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def answers(url: str) -> bool:
    try:
        urlopen(url).close()
    except OSError:
        return False
    return True


def prepare(data: Path, scratch: Path) -> None:
    """Make the inputs, and a cache that holds pcam-small's engines, unless an earlier run has."""
    if (scratch / "prepared").exists():
        return
    print("Making the inputs.", file=sys.stderr)
    # In a process of its own, or its memory would count towards every command's peak.
    timed(sys.executable, Path(__file__).with_name("commands_inputs.py"), data, scratch)
    os.environ["SENTINODE_CACHE"] = str(scratch / "engines")
    timed(SENTINODE, "compile", "pcam-small")
    timed(SENTINODE, "slide", "pcam-small", scratch / "small/slides", "--out", scratch / "first-scan")
    (scratch / "prepared").touch()


def time_command(command: Command, size_name: str, scratch: Path) -> Timed:
    """Run it once, with no earlier output and no cached patches to gain from."""
    folder = scratch / size_name
    if command.needs and not (folder / "out" / command.needs).exists():
        time_command(BY_NAME[command.needs], size_name, scratch)

    out, cache = Path("out", command.name), scratch / "cache"
    shutil.rmtree(folder / out, ignore_errors=True)
    shutil.rmtree(cache, ignore_errors=True)
    if command.has_engines:
        shutil.copytree(scratch / "engines", cache)
    os.environ["SENTINODE_CACHE"] = str(cache)

    line = command.line
    if size_name == "large":
        line = command.large_line or line
    port = free_port()
    is_ready = partial(answers, f"http://127.0.0.1:{port}{command.ready_path}") if command.ready_path else None
    with chdir(folder), serving_files(folder / "mirror") as mirror:
        words = [word.format(out=out, port=port, mirror=mirror) for word in line.split()]
        return timed(SENTINODE, *words, until=is_ready)


def table_row(command: Command, scratch: Path) -> str:
    cells = [command.name]
    for size_name, size in SIZES.items():
        description = command.input
        if size_name == "large":
            description = command.large_input or description
        result = time_command(command, size_name, scratch)
        cells.append(description.format(**asdict(size)))
        cells += [f"{result.seconds:.1f}", f"{result.cpu_seconds:.1f}", f"{result.peak_mb:,.0f}"]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--scratch", type=Path)
    parser.add_argument("--only", nargs="+", choices=BY_NAME, default=list(BY_NAME))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        scratch = (options.scratch or Path(temporary)).resolve()
        prepare(options.data, scratch)
        print("| Command | Small input | Seconds | CPU s | Peak MB | Large input | Seconds | CPU s | Peak MB |")
        print("|---" * 9 + "|")
        for name in options.only:
            print(table_row(BY_NAME[name], scratch), flush=True)


if __name__ == "__main__":
    main()
