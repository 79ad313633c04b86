#!/usr/bin/env python3
"""Measures `geminga broker` beside Apache Pulsar and pulsar-lite, on Linux.

Apache Pulsar syncs its journal (FSYNC=1), as Geminga syncs its file. pulsar-lite is measured if it is installed
(`pip install pulsar-lite`); it runs as it comes. Each rate is the median of several runs.
"""

from __future__ import annotations

import argparse
import importlib.util
import json
import math
import os
import shlex
import socket
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
LOAD = [str(TARGET / "release" / "broker-load")]
# A `geminga` to measure instead of building one, such as the static build.
BINARY = os.environ.get("GEMINGA_BINARY")
SIZE = 1024
# Batching, messages, and how many may be unconfirmed.
WORKLOADS = {"not batched": ("off", 200_000, 1000), "batched": ("on", 400_000, 10_000)}
Figures = dict[str, float]


@dataclass
class Running:
    url: str
    pid: int
    start_seconds: float

    def memory(self, field: str = "VmRSS") -> float:
        """In MiB. VmHWM is the peak."""
        lines = Path(f"/proc/{self.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024

    def load(self, mode: str, topic: str, count: int, batching: str, window: int, driver: list[str] = LOAD) -> float:
        """Returns how many seconds it took."""
        arguments = [mode, self.url, f"persistent://public/default/{topic}", count, SIZE, batching, window]
        done = subprocess.run([*driver, *map(str, arguments)], stdout=subprocess.PIPE, check=True, timeout=120)
        return json.loads(done.stdout)["secs"]


def answers(port: int) -> bool:
    """Whether a handshake gets its reply, which takes more than a listening socket."""
    try:
        with socket.create_connection(("127.0.0.1", port), timeout=30) as link:
            link.sendall(bytes.fromhex("0000000d00000009 0802 1205 0a0178 2015"))
            return bool(link.recv(1))
    except OSError:
        return False


@contextmanager
def running(name: str, directory: Path, port: int) -> Iterator[Running]:
    url, address, started = f"pulsar://127.0.0.1:{port}", f"127.0.0.1:{port}", time.perf_counter()
    if name == "apache":
        launcher = ROOT / "conformance" / "apache-pulsar"
        environment = {**os.environ, "FSYNC": "1", "PORT": str(port)}
        subprocess.run([launcher, "start", directory], env=environment, check=True, stdout=subprocess.DEVNULL)
        try:
            yield Running(url, int((directory / "pid").read_text()), time.perf_counter() - started)
        finally:
            subprocess.run([launcher, "stop", directory], check=True)
        return
    command = [BINARY or TARGET / "release" / "geminga", "broker", "--addr", address, "--metrics-addr", "127.0.0.1:0"]
    if name == "lite":
        command = [pulsar_lite(), "--addr", address, "--db-path", "lite.db", "--log-level", "error"]
    with subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL) as process:
        try:
            while not answers(port):
                if process.poll() is not None:
                    raise RuntimeError(f"{name} did not start")
                time.sleep(0.0002)
            yield Running(url, process.pid, time.perf_counter() - started)
        finally:
            process.kill()


def pulsar_lite() -> Path | None:
    spec = importlib.util.find_spec("pulsar_lite")
    return Path(spec.origin).parent / "bin" / "pulsar-lite" if spec and spec.origin else None


@contextmanager
def scratch(options: argparse.Namespace) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=options.directory) as directory:
        yield Path(directory)


def attempt(broker: Running, mode: str, topic: str, workload: str, options: argparse.Namespace) -> float | None:
    batching, count, window = WORKLOADS[workload]
    try:
        return broker.load(mode, topic, count, batching, window, options.driver)
    except subprocess.SubprocessError:
        return None


def compare(names: list[str], options: argparse.Namespace) -> dict[str, Figures]:
    """The brokers take turns at each run, so that all of them meet the same noise."""
    samples: dict[str, dict[str, list[float]]] = {name: defaultdict(list) for name in names}
    for name in names * 8:
        if name != "apache":
            with scratch(options) as directory, running(name, directory, options.port) as broker:
                samples[name]["start, ms"].append(broker.start_seconds * 1000)
    with ExitStack() as stack:
        brokers = {}
        for index, name in enumerate(names):
            broker = brokers[name] = stack.enter_context(running(name, stack.enter_context(scratch(options)), options.port + 4 * index))
            time.sleep(2)
            samples[name]["start, ms"].append(broker.start_seconds * 1000)
            samples[name]["idle, MiB"] = [broker.memory()]
            samples[name]["idle without mapped files, MiB"] = [broker.memory("RssAnon")]
        for (label, (batching, count, _)), run, name in product(WORKLOADS.items(), range(-options.warm_ups, options.runs), names):
            # Only a JVM needs warming up.
            if run < 0 and name != "apache":
                continue
            brokers[name].load("subscribe", f"{batching}{run}", 0, batching, 0)
            for mode in ("produce", "consume"):
                seconds = attempt(brokers[name], mode, f"{batching}{run}", label, options)
                samples[name][f"{mode}, {label}, messages/s"] += [count / seconds if seconds else math.nan] * (run >= 0)
            # What a broker has left unsynced must not be written on the next one's time.
            os.sync()
        for name, broker in brokers.items():
            samples[name]["peak, MiB"] = [broker.memory("VmHWM")]
    return {
        name: {row: math.nan if math.nan in values else statistics.median(values) for row, values in rows.items()}
        for name, rows in samples.items()
    }


def scale(options: argparse.Namespace) -> Figures:
    figures, count = {}, 2 * 1024**3 // SIZE
    with scratch(options) as directory:
        with running("geminga", directory, options.port) as broker:
            broker.load("subscribe", "backlog", 0, "off", 0)
            broker.load("produce", "backlog", count, "off", 10_000)
            figures["2 GiB backlog: peak while writing, MiB"] = broker.memory("VmHWM")
        with running("geminga", directory, options.port) as broker:
            figures["2 GiB backlog: start after kill -9, ms"] = broker.start_seconds * 1000
            broker.load("consume", "backlog", count, "off", 10_000)
            figures["2 GiB backlog: peak while reading, MiB"] = broker.memory("VmHWM")
    with scratch(options) as directory:
        with running("geminga", directory, options.port) as broker:
            figures["1,000 connections, 10,000 topics: open and use, ms"] = broker.load("crowd", "t", 10_000, "off", 1000) * 1000
            figures["1,000 connections, 10,000 topics: peak, MiB"] = broker.memory("VmHWM")
        with running("geminga", directory, options.port) as broker:
            figures["10,000 topics: start after kill -9, ms"] = broker.start_seconds * 1000
    return figures


def disk_rate(options: argparse.Namespace) -> float:
    """The most messages per second that the disk allows: their bytes alone, appended and synced 4 MiB at a time."""
    block, rounds = os.urandom(4 << 20), 100
    with scratch(options) as directory, open(directory / "plain", "wb", buffering=0) as file:
        started = time.perf_counter()
        for _ in range(rounds):
            file.write(block)
            os.fdatasync(file.fileno())
        return len(block) * rounds / SIZE / (time.perf_counter() - started)


def show(value: float) -> str:
    return "failed" if math.isnan(value) else f"{value:,.{0 if value >= 100 else 1}f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--brokers", default="geminga,apache,lite", type=lambda text: text.split(","))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--warm-ups", type=int, default=2)
    parser.add_argument("--driver", type=shlex.split, default=LOAD, help="another client with broker-load's arguments")
    parser.add_argument("--no-scale", action="store_true", help="leave out the backlog and the many topics")
    parser.add_argument("--port", type=int, default=16650, help="the first of twelve")
    parser.add_argument("--directory", default=TARGET, help="where the data goes; it must be on a real disk")
    options = parser.parse_args()
    build = ["cargo", "build", "--quiet", "--release", "--target-dir", str(TARGET)]
    if not BINARY:
        subprocess.run([*build, "-p", "geminga-cli"], cwd=ROOT, check=True)
    subprocess.run(build, cwd=HERE, check=True)

    print(f"{os.cpu_count()} cores; load average before the run {os.getloadavg()[0]:.1f}")
    print(f"The disk alone takes {show(disk_rate(options))} messages/s\n", flush=True)
    results = compare([name for name in options.brokers if name != "lite" or pulsar_lite()], options)
    ratio = "geminga" in results and "apache" in results
    print("| | " + " | ".join([*results, *["geminga / apache"] * ratio]) + " |\n|---" + "|--:" * (len(results) + ratio) + "|")
    for row in next(iter(results.values())):
        cells = [show(figures[row]) for figures in results.values()]
        cells += [f"{results['geminga'][row] / results['apache'][row]:.2g}"] if ratio else []
        print(f"| {row} | " + " | ".join(cells) + " |", flush=True)
    if not options.no_scale:
        print("\n| geminga | |\n|---|--:|")
        for row, value in scale(options).items():
            print(f"| {row} | {show(value)} |")


if __name__ == "__main__":
    main()
