"""The service under a load generator on loopback, which shares its cores.

python benchmarks/service.py speed BUNDLE PATCH_FOLDER
python benchmarks/service.py soak BUNDLE PATCH_FOLDER [--seconds 300]
"""

import argparse
import asyncio
import random
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median

import numpy as np
import uvloop
from environments import ROOT

from sentinode.data import PatchSet
from sentinode.data.files import find_images
from sentinode.data.sources import ImageFiles
from sentinode.ordered import in_order
from sentinode.serve import Predictor

sys.path.append(str(ROOT))
from tests.made_service import on_the_wire, probabilities_in, serving, tensor_request


async def ask(connection, request):
    """The status, the headers and the body of the reply."""
    reader, writer = connection
    writer.write(request)
    head = await reader.readuntil(b"\r\n\r\n")
    return int(head[9:12]), head, await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))


async def closed_loop(port, requests, clients, seconds):
    """Requests a second and the median latency in ms, where each client waits for its reply."""
    latencies = []

    async def client(until):
        connection = await asyncio.open_connection("127.0.0.1", port)
        while (started := time.perf_counter()) < until:
            status, _, body = await ask(connection, random.choice(requests))
            assert status == 200, body
            latencies.append(time.perf_counter() - started)
        connection[1].close()

    for length in (0.5, seconds):
        latencies.clear()
        started = time.perf_counter()
        await asyncio.gather(*(client(started + length) for _ in range(clients)))
    return len(latencies) / (time.perf_counter() - started), 1000 * median(latencies)


def engine_rate(predictor, pixels, threads, seconds):
    """Patches a second from the engine alone, and its median latency in ms."""

    def spell(_):
        with predictor.engine.lane() as lane:
            lane.pixels[:], latencies = pixels[: len(lane.pixels)], []
            lane.run(len(lane.pixels))
            until = time.perf_counter() + seconds
            while (started := time.perf_counter()) < until:
                lane.run(len(lane.pixels))
                latencies.append(time.perf_counter() - started)
            return len(lane.pixels) * len(latencies) / sum(latencies), 1000 * median(latencies)

    rates, latencies = zip(*in_order(spell, range(threads), threads), strict=True)
    return sum(rates), median(latencies)


@contextmanager
def plain_service(graph, threads):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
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


def requests_of(pixels, size):
    return [on_the_wire(**tensor_request(pixels[start : start + size])) for start in range(0, len(pixels), size)]


def speed(options, predictor, pixels, service):
    seconds = options.seconds or 5
    engine, _ = engine_rate(predictor, pixels, predictor.engine.runtime.lanes, seconds)
    batched = 64 * uvloop.run(closed_loop(service.port, requests_of(pixels, 64), 4, seconds))[0]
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


async def offer(service, pixels, wanted, rate, seconds):
    """Send `rate` patches a second whatever the replies, and a bad client with every fourth request."""
    outcomes, memory_mb, tasks, rng = Counter(), [], set(), np.random.default_rng(0)

    async def visit(kind, pick):
        request = on_the_wire(**tensor_request(pixels[pick]))
        reader, writer = connection = await asyncio.open_connection("127.0.0.1", service.port)
        try:
            if kind == "hangs up":
                writer.write(request[: random.choice([len(request), random.randrange(len(request))])])
                return "closed"
            if kind == "stalls":
                writer.write(request[: random.randrange(min(len(request), 30_000))])
                await asyncio.wait_for(reader.read(), 60)
                return "dropped"
            if kind == "sends rubbish":
                noise = random.randbytes(2000)
                request = random.choice([noise, on_the_wire(noise, {}), on_the_wire(noise, {}, "/predict")])
            status, head, body = await ask(connection, request)
            if kind == "behaves" and status == 200:
                return "its own scores" if np.allclose(probabilities_in(body), wanted[pick], 0, 1e-5) else "WRONG"
            return f"{status}{' with Retry-After' * (b'retry-after' in head)}"
        except (ConnectionError, asyncio.IncompleteReadError):
            return "dropped"
        finally:
            writer.close()

    async def counted(kind, pick):
        outcome = await visit(kind, pick)
        outcomes[kind, outcome] += 1

    started, offered = time.perf_counter(), 0
    while (now := time.perf_counter() - started) < seconds:
        await asyncio.sleep(max(0, offered / rate - now))
        offered += len(pick := rng.integers(0, len(pixels), rng.choice([1, 1, 8, 64])))
        for kind in ["behaves", *[random.choice(["hangs up", "stalls", "sends rubbish"])] * (rng.random() < 0.25)]:
            tasks.add(task := asyncio.create_task(counted(kind, pick)))
            task.add_done_callback(lambda task: task.exception() or tasks.discard(task))
        if now >= (len(memory_mb) + 1) * seconds / 11:
            memory_mb.append(int(Path(f"/proc/{service.process.pid}/statm").read_text().split()[1]) // 256)
    await asyncio.gather(*tasks)
    print(f"Offered {offered / seconds:,.0f} patches a second for {seconds} s. Memory, MB: {memory_mb}")
    for (kind, outcome), count in sorted(outcomes.items()):
        print(f"  {kind}: {outcome}: {count:,}")


def soak(options, predictor, pixels, service):
    capacity = 64 * uvloop.run(closed_loop(service.port, requests_of(pixels, 64), 4, 3))[0]
    print(f"Capacity: {capacity:,.0f} patches a second")
    uvloop.run(offer(service, pixels, predictor.predict(pixels).probability, 2 * capacity, options.seconds or 300))
    statuses = Counter(re.findall(r'"status": (\d+)', service.audit.read_text()))
    print(f"Statuses in the audit log: {dict(statuses)}; ready: {service.get('/v2/health/ready').is_success}")


def main():
    parts = {part.__name__: part for part in (speed, soak)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=parts)
    for name in ("bundle", "patches"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--seconds", type=float)
    options = parser.parse_args()
    files = find_images(options.patches)
    pixels = PatchSet.of(ImageFiles(files), files).sample(512).pixels()
    with (
        tempfile.TemporaryDirectory() as scratch,
        Predictor(options.bundle, device="cpu") as predictor,
        serving(options.bundle, Path(scratch)) as service,
    ):
        print(f"{options.bundle.name}: {predictor.variant} on {predictor.made_with['engine']}")
        parts[options.part](options, predictor, pixels, service)


if __name__ == "__main__":
    main()
