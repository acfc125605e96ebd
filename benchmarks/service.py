"""The service under a load generator on loopback, which shares its cores.

python benchmarks/service.py speed BUNDLE PATCH_FOLDER
python benchmarks/service.py soak BUNDLE PATCH_FOLDER [--seconds 300]

`speed` sends binary tensors from clients that each wait for their reply, after half a second of warm-up. The peer is
`plain_service.py`, with the same graph in FP32. `soak` offers more than the service can take, among clients that hang
up, stall or send rubbish, while the log blocks and the engine hangs. It checks every score, and then sends SIGTERM.
"""

import argparse
import asyncio
import json
import os
import random
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from statistics import median

import numpy as np
import uvloop
from environments import ROOT
from processes import free_port

from sentinode.data import PatchSet
from sentinode.data.layouts.files import find_images
from sentinode.data.sources import ImageFiles
from sentinode.serve import Predictor
from sentinode.system.ordered import in_order

sys.path.append(str(ROOT))
from tests.made_service import on_the_wire, probabilities_in, serving, steering, tensor_request

#: The soak's phases, with their shares of its time. SIGTERM comes when the last has just begun to bite.
PHASES = {
    "1, overload": 0.2,
    "2, log blocked": 0.2,
    "3, overload": 0.17,
    "4, engine hung": 0.2,
    "5, overload": 0.2,
    "6, log blocked and engine hung": 0.03,
}
#: `docker stop` kills a container this long after its SIGTERM.
GRACE_S = 10
WARM_UP_S = 0.5


async def ask(connection, request):
    """The status, the headers and the body of the reply."""
    reader, writer = connection
    writer.write(request)
    head = await reader.readuntil(b"\r\n\r\n")
    length = re.search(rb"content-length: (\d+)", head)
    body = await reader.readexactly(int(length[1])) if length else await reader.read()
    _version, status, _rest = head.split(maxsplit=2)
    return int(status), head, body


async def closed_loop(port, requests, clients, seconds):
    """Requests a second and the median latency in ms, where each client waits for its reply."""
    latencies = []

    async def client(until):
        connection = await asyncio.open_connection("127.0.0.1", port)
        while time.perf_counter() < until:
            started = time.perf_counter()
            status, _, body = await ask(connection, random.choice(requests))
            assert status == 200, body
            latencies.append(time.perf_counter() - started)
        _, writer = connection
        writer.close()

    for length in (WARM_UP_S, seconds):
        latencies.clear()
        started = time.perf_counter()
        await asyncio.gather(*(client(started + length) for _ in range(clients)))
    return len(latencies) / (time.perf_counter() - started), 1000 * median(latencies)


def engine_rate(predictor, pixels, threads, seconds):
    """Patches a second from the engine alone, and its median latency in ms."""

    def time_lane(_):
        with predictor.engine.lane() as lane:
            lane.pixels[:] = pixels[: len(lane.pixels)]
            latencies = []
            lane.run(len(lane.pixels))
            until = time.perf_counter() + seconds
            while time.perf_counter() < until:
                started = time.perf_counter()
                lane.run(len(lane.pixels))
                latencies.append(time.perf_counter() - started)
            return len(lane.pixels) * len(latencies) / sum(latencies), 1000 * median(latencies)

    rates, latencies = zip(*in_order(time_lane, range(threads), threads), strict=True)
    return sum(rates), median(latencies)


@contextmanager
def plain_service(graph, threads):
    port = free_port()
    peer = subprocess.Popen([sys.executable, Path(__file__).with_name("plain_service.py"), graph, str(port), threads])
    try:
        while peer.poll() is None:
            with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.1)
        yield port
    finally:
        peer.terminate()
        peer.wait()


def sample_files(folder):
    files = find_images(folder)
    return PatchSet.of(ImageFiles(files), files).sample(512).ids.tolist()


def batched_rate(service, pixels, seconds):
    """Patches a second, from 4 clients that send 64 at a time."""
    requests_per_s, _ = uvloop.run(closed_loop(service.port, requests_of(pixels, 64), 4, seconds))
    return 64 * requests_per_s


def requests_of(pixels, size):
    return [on_the_wire(**tensor_request(pixels[start : start + size])) for start in range(0, len(pixels), size)]


def speed(options, predictor, pixels, folder):
    with serving(options.bundle, folder) as service:
        compare_speeds(options, predictor, pixels, service)


def compare_speeds(options, predictor, pixels, service):
    seconds = options.seconds or 5
    engine, _ = engine_rate(predictor, pixels, predictor.engine.runtime.lanes, seconds)
    batched = batched_rate(service, pixels, seconds)
    print(f"4 clients, 64 patches each: {batched:,.0f} a second, {batched / engine:.0%} of the engine's {engine:,.0f}")
    with Predictor(options.bundle, device="cpu", batch_size=1) as for_one:
        _, alone = engine_rate(for_one, pixels, 1, seconds / 2)
    _, lone = uvloop.run(closed_loop(service.port, requests_of(pixels, 1), 1, seconds / 2))
    print(f"A lone patch: {lone:.2f} ms, {lone - alone:.2f} ms more than the engine's {alone:.2f} at batch 1")
    ours, latency = uvloop.run(closed_loop(service.port, requests_of(pixels, 1), 32, seconds))
    print(f"32 clients, one patch each: {ours:,.0f} a second, median {latency:.0f} ms")
    raw = [on_the_wire(patch.tobytes(), {"Content-Type": "application/octet-stream"}, "/predict") for patch in pixels]
    for name, threads in (("its default threads", "0"), ("one thread a request", "1")):
        with plain_service(predictor.bundle.folder / "model.fp32.onnx", threads) as port:
            theirs, latency = uvloop.run(closed_loop(port, raw, 32, seconds))
        print(f"  plain, with {name}: {theirs:,.0f} a second, median {latency:.0f} ms; ours is {ours / theirs:.2f}x")


class Faults:
    """The reader of the service's standard output, which can stop reading, and a switch that hangs its engine."""

    def __init__(self, folder):
        self.prelude = steering(folder)
        self._hold = folder / "hold"
        reading_end, self.stdout = os.pipe()
        self.lines = []
        self._is_reading = threading.Event()
        self._is_reading.set()
        threading.Thread(target=self._read, args=[reading_end], daemon=True).start()

    def _read(self, descriptor):
        with os.fdopen(descriptor) as pipe:
            for line in pipe:
                self.lines.append(line)
                self._is_reading.wait()

    def set(self, phase):
        if "log blocked" in phase:
            self._is_reading.clear()
        else:
            self._is_reading.set()
        if "engine hung" in phase:
            self._hold.touch()
        else:
            self._hold.unlink(missing_ok=True)


class Clients:
    """One connection for each request, good or bad, and a count of how they ended."""

    def __init__(self, port, pixels, wanted):
        self._port = port
        self._pixels = pixels
        self._wanted = wanted
        self.outcomes = Counter()
        self.scored_request_ids = set()
        self.was_signalled = False

    async def send(self, phase, kind, picked):
        try:
            reader, writer = await asyncio.open_connection("127.0.0.1", self._port)
            with closing(writer):
                outcome = await self._outcome((reader, writer), kind, picked)
        except (ConnectionError, asyncio.IncompleteReadError):
            outcome = "dropped after SIGTERM" if self.was_signalled else "dropped"
        group = phase if kind == "behaves" else "bad clients"
        self.outcomes[group, kind, outcome] += 1

    async def _outcome(self, connection, kind, picked):
        reader, writer = connection
        request = on_the_wire(**tensor_request(self._pixels[picked]))
        if kind == "hangs up":
            writer.write(request[: random.choice([len(request), random.randrange(len(request))])])
            return "closed"
        if kind == "stalls":
            writer.write(request[: random.randrange(min(len(request), 20_000))])
            await asyncio.wait_for(reader.read(), 60)
            return "dropped"
        if kind == "sends rubbish":
            noise = random.randbytes(2000)
            request = random.choice([noise, on_the_wire(noise, {}), on_the_wire(noise, {}, "/predict")])
        status, head, body = await ask(connection, request)
        if kind == "behaves" and status == 200:
            self.scored_request_ids.add(re.search(rb"x-request-id: (\w+)", head)[1].decode())
            is_right = np.allclose(probabilities_in(body), self._wanted[picked], rtol=0, atol=1e-5)
            return "its own scores" if is_right else "WRONG"
        return f"{status} with Retry-After" if b"retry-after" in head else str(status)


async def offer(service, faults, clients, patch_count, rate, seconds):
    """Send `rate` patches a second whatever the replies, and a bad client with every fourth request."""
    rng = np.random.default_rng(0)
    offered = 0
    began = time.perf_counter()
    async with asyncio.TaskGroup() as tasks:
        for phase, share in PHASES.items():
            faults.set(phase)
            until = time.perf_counter() + share * seconds
            while time.perf_counter() < until:
                await asyncio.sleep(max(0, began + offered / rate - time.perf_counter()))
                picked = rng.integers(0, patch_count, rng.choice([1, 1, 8, 64]))
                offered += len(picked)
                tasks.create_task(clients.send(phase, "behaves", picked))
                if rng.random() < 0.25:
                    kind = random.choice(["hangs up", "stalls", "sends rubbish"])
                    tasks.create_task(clients.send(phase, kind, picked))
            live = await asyncio.to_thread(service.get, "/v2/health/live")
            ready = await asyncio.to_thread(service.get, "/v2/health/ready")
            resident_pages = int(Path(f"/proc/{service.process.pid}/statm").read_text().split()[1])
            print(f"After {phase}: live {live.status_code}, ready {ready.status_code}, {resident_pages // 256} MB")
        print(f"Offered {offered / seconds:,.0f} patches a second for {seconds:.0f} s")
        signalled = time.perf_counter()
        clients.was_signalled = True
        service.process.terminate()
        code = await asyncio.to_thread(service.process.wait, GRACE_S)
        print(f"SIGTERM ended it in {time.perf_counter() - signalled:.1f} s, with code {code}")


def soak(options, predictor, pixels, folder):
    faults = Faults(folder)
    with serving(options.bundle, folder, prelude=faults.prelude, stdout=faults.stdout) as service:
        capacity = batched_rate(service, pixels, seconds=3)
        print(f"Capacity: {capacity:,.0f} patches a second")
        clients = Clients(service.port, pixels, predictor.predict(pixels).probability)
        uvloop.run(offer(service, faults, clients, len(pixels), 2 * capacity, options.seconds or 300))
    for (phase, kind, outcome), count in sorted(clients.outcomes.items()):
        print(f"  {phase}: {kind}: {outcome}: {count:,}")
    # What is still in the pipe was written too.
    faults.set("over")
    time.sleep(1)
    logged = [json.loads(line) for line in faults.lines]
    unlogged = clients.scored_request_ids - {line["request_id"] for line in logged}
    print(f"Statuses in the audit log: {dict(Counter(line['status'] for line in logged))}")
    print(f"Replies with scores and no line in it: {len(unlogged)}")


def main():
    parts = {part.__name__: part for part in (speed, soak)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=parts)
    for name in ("bundle", "patches"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--seconds", type=float)
    options = parser.parse_args()
    files = sample_files(options.patches)
    pixels = PatchSet.of(ImageFiles(files), files).pixels()
    with tempfile.TemporaryDirectory() as scratch, Predictor(options.bundle, device="cpu") as predictor:
        print(f"{options.bundle.name}: {predictor.variant} on {predictor.made_with['engine']}")
        parts[options.part](options, predictor, pixels, Path(scratch))


if __name__ == "__main__":
    main()
