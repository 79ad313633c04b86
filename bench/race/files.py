"""The files that the stub and the drivers share: payloads that compress, and certificates."""

import json
import random
import subprocess
from pathlib import Path


def write_logs(folder: Path) -> None:
    """A megabyte of a web service's JSON log, the same every time."""
    chance, time, lines = random.Random(1), 1_700_000_000_000, []
    paths = ["/api/cart", "/api/orders", "/api/search", "/api/users", "/health", "/static/app.js"]
    while len(lines) < 5000:
        time += chance.randrange(20)
        lines.append(json.dumps({
            "time": time, "level": chance.choices(["info", "warn", "error"], [90, 8, 2])[0], "service": "checkout",
            "host": f"web-{chance.randrange(12)}", "trace": f"{chance.getrandbits(64):016x}",
            "method": chance.choice(["GET", "GET", "POST"]), "path": f"{chance.choice(paths)}/{chance.randrange(5000)}",
            "status": chance.choices([200, 404, 500], [95, 4, 1])[0], "millis": round(chance.expovariate(0.05), 1),
            "message": "request completed",
        }, separators=(",", ":")))
    (folder / "logs.jsonl").write_text("\n".join(lines))


def write_certificates(folder: Path) -> None:
    def request(name: str, *more: str) -> None:
        subprocess.run(["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "1", "-subj", f"/CN={name}",
                        "-keyout", f"{name}.key", "-out", f"{name}.pem", *more], cwd=folder, check=True, capture_output=True)

    request("ca")
    request("server", "-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "subjectAltName=IP:127.0.0.1",
            "-addext", "basicConstraints=CA:FALSE")
