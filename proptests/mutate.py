#!/usr/bin/env python3
"""Tests cargo-mutants' mutants of a crate's mechanisms: mutate.py core|broker|adapters [REGEX]

It fails if one survives that survivors.toml gives no reason for, or if a reason there is no longer needed.
cargo-mutants would build once for each. Here a function holds all its mutated bodies, and `PLANTED` picks one.
"""

import json
import os
import re
import resource
import subprocess
import sys
import tomllib
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from plant import ROOT, SWITCH, TARGET, cargo_in_copy, errors

PACKAGES = {"core": "geminga-core", "broker": "geminga-broker", "adapters": "geminga"}
Mutant = dict[str, Any]


def is_mechanism(file: str) -> bool:
    """A file with unit tests of its own. Formats are left to their vectors and fuzzers."""
    has_tests = re.search(r"^mod tests\b", (ROOT / file).read_text(), re.MULTILINE)
    return bool(has_tests) and "/schema/" not in file


def key(mutant: Mutant) -> str:
    """Its name without the line, which moves, but with the code that it changes."""
    line = (ROOT / mutant["file"]).read_text().splitlines()[mutant["span"]["start"]["line"] - 1]
    return f"{mutant['file']}: {mutant['name'].split(': ', 1)[1]}: {line.strip()}"


def offsets(text: str, span: dict[str, dict[str, int]]) -> list[int]:
    lines = text.splitlines(keepends=True)
    return [sum(map(len, lines[: span[end]["line"] - 1])) + span[end]["column"] - 1 for end in ("start", "end")]


def body_start(text: str, head: int) -> int:
    """The first brace of a function that is not part of a parameter's pattern."""
    name = text.index("fn ", head)
    return next(at for at in range(name, len(text)) if text[at] == "{" and text.count("(", name, at) == text.count(")", name, at))


def merged(source: str, mutants: dict[int, Mutant]) -> dict[str, str]:
    """The crate's files, with a line `// mutant N` ahead of each body."""
    texts = {"lib.rs": (ROOT / source / "lib.rs").read_text() + SWITCH}
    for file in {mutant["file"] for mutant in mutants.values()}:
        text, arms = (ROOT / file).read_text(), defaultdict(list)
        for number, mutant in mutants.items():
            if mutant["file"] == file:
                (head, end), (at, to) = offsets(text, mutant["function"]["span"]), offsets(text, mutant["span"])
                start = body_start(text, head)
                arms[start, end].append(f"\n// mutant {number}\n{number} => {text[start:at]}{mutant['replacement']}{text[to:end]}")
        for (start, end), own in sorted(arms.items(), reverse=True):
            text = f"{text[:start]}{{ match crate::planted() {{ {''.join(own)}\n// mutant none\n_ => {text[start:end]} }} }}{text[end:]}"
        texts[file.removeprefix(f"{source}/")] = text
    return texts


def viable(source: str, build: list[str], mutants: dict[int, Mutant]) -> dict[int, Mutant]:
    """Drops those that the compiler refuses."""
    while failed := errors(cargo_in_copy(texts := merged(source, mutants), "check", *build, source=source)):
        blamed = set()
        for span in (span for error in failed for span in error["spans"] if span["is_primary"]):
            above = texts.get(span["file_name"].removeprefix(f"{source}/"), "").splitlines()[: span["line_start"]]
            blamed.update(re.findall(r"^// mutant (\w+)", "\n".join(above), re.MULTILINE)[-1:])
        if not blamed - {"none"}:
            sys.exit(failed[0]["rendered"])
        mutants = {number: mutant for number, mutant in mutants.items() if str(number) not in blamed}
    return mutants


def passes(tests: list[list[str]], planted: str) -> bool:
    def limit() -> None:
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
        resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))

    environment = {**os.environ, "PLANTED": planted, "RUST_BACKTRACE": "0"}
    try:
        runs = (subprocess.run(test, env=environment, capture_output=True, preexec_fn=limit, timeout=120) for test in tests)
        return all(not run.returncode for run in runs)
    except subprocess.TimeoutExpired:
        return False


def main() -> int:
    if len(sys.argv) not in (2, 3) or sys.argv[1] not in PACKAGES:
        sys.exit(__doc__)
    crate, regex = sys.argv[1], "".join(sys.argv[2:])
    package, source = PACKAGES[crate], f"{crate}/src"
    listing = subprocess.run(["cargo", "mutants", "-p", package, "--list", "--json", "--re", regex],
                             cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
    listed = [it for it in json.loads(listing) if is_mechanism(it["file"]) and "check_invariants" not in it["name"]]
    # cargo-mutants does not apply `--re` to the mutants that delete a field.
    listed = [it for it in listed if re.search(regex, it["name"])]

    # Constants have no body, a constant function cannot look at the switch, and bodies that return `impl Trait` cannot
    # share a function.
    def is_constant(function: dict[str, Any], file: str) -> bool:
        text = (ROOT / file).read_text()
        head = offsets(text, function["span"])[0]
        return "const fn " in text[head : body_start(text, head)]

    apart = [it for it in listed if not it["function"] or "impl" in it["function"]["return_type"] or is_constant(it["function"], it["file"])]
    build = ["-p", package, *([] if crate == "adapters" else ["-p", "geminga-proptests"]), "--all-features"]
    mutants = viable(source, build, {number: mutant for number, mutant in enumerate(listed) if mutant not in apart})
    targets = ["--lib", *([] if crate == "adapters" else ["--test", "it"])]
    built = cargo_in_copy(merged(source, mutants), "test", "--no-run", *build, *targets, source=source)
    if failed := errors(built):
        sys.exit(failed[0]["rendered"])
    binaries = {(it["target"]["name"], "proptests" in it["package_id"]): it["executable"] for it in built if it.get("executable")}
    unit = binaries[package.replace("-", "_"), False]
    tests = [[unit]]
    if crate != "adapters":
        tests += [[binaries["it", True], "regressions::"], [str(TARGET / "sim/simulate"), "--count", "400"], [binaries["it", False]]]
    if not passes(tests, "none"):
        sys.exit("the tests fail without a mutant")

    def survives(number: int) -> bool:
        # Its own file's tests catch most, in milliseconds.
        module = mutants[number]["file"].removeprefix(f"{source}/").removesuffix(".rs").removesuffix("/mod").replace("/", "::")
        return passes([[unit, f"{module}::"], *tests], str(number))

    groups = tomllib.loads((ROOT / "proptests/survivors.toml").read_text())["reason"]
    explained = {name for group in groups for name in group["mutants"]}
    survivors = []
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for mutant, survived in zip(mutants.values(), pool.map(survives, mutants)):
            if survived:
                survivors.append(key(mutant))
                if survivors[-1] not in explained:
                    print(f"survives: {survivors[-1]}", flush=True)
    tried = {name for name in explained if name.startswith(source)} if not regex else explained & set(map(key, listed))
    for name in sorted(tried - set(survivors)):
        print(f"needs no reason: {name}")
    unexplained = [name for name in survivors if name not in explained]
    print(f"{len(listed)} mutants: {len(apart)} left out, {len(listed) - len(apart) - len(mutants)} do not compile, "
          f"{len(mutants) - len(survivors)} caught, {len(survivors)} survive, {len(unexplained)} of them without a reason")
    return int(bool(unexplained or tried - set(survivors)))


if __name__ == "__main__":
    sys.exit(main())
