"""A virtual environment for each peer, since their pins conflict with ours and with each other's."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# Every contender runs on the same PyTorch.
TORCH = ("torch==2.14.1", "torchvision==0.29.1")
PEERS = {"tiatoolbox": ("tiatoolbox==2.1.3",)}


def peer_python(name: str) -> Path:
    """The interpreter of a peer's environment, which is made on first use."""
    folder = ROOT / f".venv-{name}"
    python, ready = folder / "bin" / "python", folder / "ready"
    if not ready.exists():
        print(f"Installing {name} into {folder.name}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *TORCH, *PEERS[name]], check=True)
        ready.touch()
    return python
