"""A slide from Orthanc against the same slide from its files: the result, the time and the bytes.

    python -m benchmarks.pacs SLIDE.tif MICRONS_PER_PIXEL [REPEATS]

The slide is a pyramidal TIFF of JPEG tiles, which Orthanc's converter turns into DICOM. Each scan is a whole command
with a warm engine cache, and the times are medians. Orthanc shares the machine's cores. The bytes are counted by a
relay, in a scan that is not timed.
"""

import os
import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tests.made import rows_of, sentinode
from tests.made_hospital import LOGIN, Orthanc, Relay, dicomized, serving


def scan(scratch: Path, orthanc: Orthanc, *source: object) -> tuple[float, float, float, dict[str, str]]:
    """The wall seconds, the command's and the server's CPU seconds, and the slide's row."""

    def clocks() -> tuple[float, float, float]:
        own = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.monotonic(), own.ru_utime + own.ru_stime, sum(psutil.Process(orthanc.process.pid).cpu_times()[:2])

    out = Path(tempfile.mkdtemp(dir=scratch))
    before = clocks()
    sentinode("slide", "pcam-small", *source, "--out", out)
    wall_s, own_s, server_s = (after - earlier for after, earlier in zip(clocks(), before, strict=True))
    return wall_s, own_s, server_s, rows_of(out / "slides.csv")[0]


def main(slide: Path, spacing_um: float, repeats: int) -> None:
    os.environ["SENTINODE_PACS_LOGIN"] = LOGIN
    with tempfile.TemporaryDirectory() as folder, Orthanc(scratch := Path(folder)) as orthanc:
        files = dicomized(slide, scratch / "dicom", spacing_um=spacing_um, AccessionNumber="S1")
        orthanc.receive(files)
        relay = Relay(orthanc)
        with serving(relay) as origin:
            scan(scratch, orthanc, "--pacs", f"{origin}/dicom-web")
        stored_bytes = sum(file.stat().st_size for file in files)
        print(f"Fetched {relay.sent_bytes / 1e6:.1f} MB of {stored_bytes / 1e6:.1f}.")
        sources = {"TIFF": [slide], "DICOM files": [scratch / "dicom"], "PACS": ["--pacs", orthanc.url]}
        for name, source in sources.items():
            *times, rows = zip(*(scan(scratch, orthanc, *source) for _ in range(repeats)), strict=True)
            wall_s, own_s, server_s = map(statistics.median, times)
            result = [rows[0][column] for column in ("status", "verdict", "probability", "largest_mm", "windows")]
            print(f"{name}: {wall_s:.1f} s; CPU {own_s:.1f} s, and {server_s:.1f} s in Orthanc; {result}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3]) if len(sys.argv) > 3 else 3)
