#!/usr/bin/env python3
"""Measures `geminga broker` beside Apache Pulsar and pulsar-lite, one broker at a time, on Linux.

Apache Pulsar syncs its journal (FSYNC=1), as Geminga syncs its file. pulsar-lite is measured if it is installed
(`pip install pulsar-lite`); it runs as it comes. Each rate is the median of several runs after a warm-up.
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
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
LOAD = [str(TARGET / "release" / "broker-load")]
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
    command = [TARGET / "release" / "geminga", "broker", "--addr", address, "--metrics-addr", "127.0.0.1:0"]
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


def compare(name: str, options: argparse.Namespace) -> Figures:
    starts = []
    for _ in range(0 if name == "apache" else 8):
        with scratch(options) as directory, running(name, directory, options.port) as broker:
            starts.append(broker.start_seconds)
    with scratch(options) as directory, running(name, directory, options.port) as broker:
        time.sleep(2)
        figures = {"start, ms": statistics.median([*starts, broker.start_seconds]) * 1000, "idle, MiB": broker.memory()}
        for label, (batching, count, _) in WORKLOADS.items():
            runs: dict[str, list[float]] = {"produce": [], "consume": []}
            for run in range(options.warm_ups + options.runs):
                topic = f"{batching}-{run}"
                broker.load("subscribe", topic, 0, batching, 0)
                for mode, rates in runs.items():
                    # A workload that has failed once is not tried again.
                    if math.nan not in rates:
                        rates.append(count / seconds if (seconds := attempt(broker, mode, topic, label, options)) else math.nan)
            for mode, rates in runs.items():
                rate = math.nan if math.nan in rates else statistics.median(rates[options.warm_ups :])
                figures[f"{mode}, {label}, messages/s"] = rate
        figures["peak, MiB"] = broker.memory("VmHWM")
    return figures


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


def show(value: float) -> str:
    return "failed" if math.isnan(value) else f"{value:,.{0 if value >= 100 else 1}f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--brokers", default="geminga,apache,lite", type=lambda text: text.split(","))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--warm-ups", type=int, default=2)
    parser.add_argument("--driver", type=shlex.split, default=LOAD, help="another client with broker-load's arguments")
    parser.add_argument("--no-scale", action="store_true", help="leave out the backlog and the many topics")
    parser.add_argument("--port", type=int, default=16650, help="Apache Pulsar takes the next three too")
    parser.add_argument("--directory", default=TARGET, help="where the data goes; it must be on a real disk")
    options = parser.parse_args()
    build = ["cargo", "build", "--quiet", "--release", "--target-dir", str(TARGET)]
    subprocess.run([*build, "-p", "geminga-cli"], cwd=ROOT, check=True)
    subprocess.run(build, cwd=HERE, check=True)

    print(f"{os.cpu_count()} cores; load average before the run {os.getloadavg()[0]:.1f}\n", flush=True)
    results = {name: compare(name, options) for name in options.brokers if name != "lite" or pulsar_lite()}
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
