"""A virtual environment for each peer, since their pins conflict with ours and with each other's.

python benchmarks/environments.py    # makes them all now, and not on first use
"""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PEERS = {
    # It accepts no PyTorch from 2.13 on.
    "tiatoolbox": ("tiatoolbox==2.1.3", "torch==2.12.*", "torchvision==0.27.*"),
    # Its slide reader does not work with zarr 3.
    "wsinfer": (
        "wsinfer==0.6.1",
        "zarr<3",
        "openslide-python",
        "openslide-bin",
        "torch==2.14.1",
        "torchvision==0.29.1",
    ),
}


def is_installed(name: str) -> bool:
    """Whether a peer's environment has been made."""
    return (ROOT / f".venv-{name}" / "ready").exists()


def peer_python(name: str) -> Path:
    """The interpreter of a peer's environment, which is made on first use."""
    folder = ROOT / f".venv-{name}"
    python = folder / "bin" / "python"
    if not is_installed(name):
        print(f"Installing {name} into {folder.name}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *PEERS[name]], check=True)
        (folder / "ready").touch()
    return python


if __name__ == "__main__":
    for peer in PEERS:
        peer_python(peer)
