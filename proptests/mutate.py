#!/usr/bin/env python3
"""Tests cargo-mutants' mutants of the core's mechanisms, and prints those that survive: mutate.py [REGEX]

cargo-mutants would build once for each. Here a function holds all its mutated bodies, and `PLANTED` picks one.
"""

import json
import os
import re
import resource
import subprocess
import sys
from collections import defaultdict
from typing import Any

from plant import ROOT, SWITCH, TARGET, cargo_in_copy, errors

MECHANISMS = """attachment/mod backoff memory/send_budget memory/receive_budget net/lookup entry/pack
memory/line memory/room producer/batcher producer/encryptor producer/flush producer/outcomes producer/pending_entry
producer/registration producer/router producer/schema_versions producer/send_queue producer/sequencer producer/watchdog
consumer/delivery/ack_group consumer/delivery/reassembler consumer/delivery/permits consumer/delivery/redelivery_clocks""".split()
Mutant = dict[str, Any]


def offsets(text: str, span: dict[str, dict[str, int]]) -> list[int]:
    lines = text.splitlines(keepends=True)
    return [sum(map(len, lines[: span[end]["line"] - 1])) + span[end]["column"] - 1 for end in ("start", "end")]


def body_start(text: str, head: int) -> int:
    """The first brace of a function that is not part of a parameter's pattern."""
    name = text.index("fn ", head)
    return next(at for at in range(name, len(text)) if text[at] == "{" and text.count("(", name, at) == text.count(")", name, at))


def merged(mutants: dict[int, Mutant]) -> dict[str, str]:
    """The core's files, with a line `// mutant N` ahead of each body."""
    texts = {"lib.rs": (ROOT / "core/src/lib.rs").read_text() + SWITCH}
    for file in {mutant["file"] for mutant in mutants.values()}:
        text, arms = (ROOT / file).read_text(), defaultdict(list)
        for number, mutant in mutants.items():
            if mutant["file"] == file:
                (head, end), (at, to) = offsets(text, mutant["function"]["span"]), offsets(text, mutant["span"])
                start = body_start(text, head)
                arms[start, end].append(f"\n// mutant {number}\n{number} => {text[start:at]}{mutant['replacement']}{text[to:end]}")
        for (start, end), own in sorted(arms.items(), reverse=True):
            text = f"{text[:start]}{{ match crate::planted() {{ {''.join(own)}\n// mutant none\n_ => {text[start:end]} }} }}{text[end:]}"
        texts[file.removeprefix("core/src/")] = text
    return texts


def viable(mutants: dict[int, Mutant]) -> dict[int, Mutant]:
    """Drops those that the compiler refuses."""
    while failed := errors(cargo_in_copy(texts := merged(mutants), "check", "-p", "geminga-core")):
        blamed = set()
        for span in (span for error in failed for span in error["spans"] if span["is_primary"]):
            above = texts.get(span["file_name"].removeprefix("core/src/"), "").splitlines()[: span["line_start"]]
            blamed.update(re.findall(r"^// mutant (\w+)", "\n".join(above), re.MULTILINE)[-1:])
        if not blamed - {"none"}:
            sys.exit(failed[0]["rendered"])
        mutants = {number: mutant for number, mutant in mutants.items() if str(number) not in blamed}
    return mutants


def passes(tests: list[list[str]], planted: str) -> bool:
    def limit() -> None:
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
        resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))

    environment = {**os.environ, "PLANTED": planted}
    return all(not subprocess.run(test, env=environment, capture_output=True, preexec_fn=limit).returncode for test in tests)


def main() -> int:
    files = [argument for name in MECHANISMS for argument in ("--file", f"core/src/{name}.rs")]
    listing = subprocess.run(["cargo", "mutants", "-p", "geminga-core", "--list", "--json", *files, "--re", "".join(sys.argv[1:2])],
                             cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
    listed = json.loads(listing)
    # Constants have no body, and bodies that return `impl Trait` cannot share a function.
    apart = [it for it in listed if not it["function"] or "impl" in it["function"]["return_type"]]
    mutants = viable({number: mutant for number, mutant in enumerate(listed) if mutant not in apart})
    built = cargo_in_copy(merged(mutants), "test", "--no-run", "-p", "geminga-core", "-p", "geminga-proptests", "--lib", "--test", "it")
    binaries = {(it["target"]["name"], "proptests" in it["package_id"]): it["executable"] for it in built if it.get("executable")}
    tests = [[binaries["geminga_core", False]], [binaries["it", False]], [binaries["it", True], "regressions::"],
             [str(TARGET / "sim/simulate"), "--count", "400"]]
    if not passes(tests, "none"):
        sys.exit("the tests fail without a mutant")
    survivors = 0
    for number, mutant in mutants.items():
        if passes(tests, str(number)):
            survivors += 1
            print(mutant["name"], flush=True)
    print(f"{len(listed)} mutants: {len(apart)} left out, {len(listed) - len(apart) - len(mutants)} do not compile, "
          f"{len(mutants) - survivors} caught, {survivors} survive")
    return 0


if __name__ == "__main__":
    sys.exit(main())
