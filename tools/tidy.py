#!/usr/bin/env python3
"""Runs clang-tidy on sources in parallel, skipping each that has passed before with the same content.

The content is the source, all that it includes, its flags, the configuration and clang-tidy's version. Paths count
from the repository's root, so clones share their results.
"""

import argparse
import functools
import hashlib
import json
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

CLANG, CLANG_TIDY = "clang++-22", "clang-tidy-22"
ROOT = Path(__file__).resolve().parent.parent


@dataclass(frozen=True)
class Outcome:
    cached: bool = False
    complaints: str | None = None


@functools.cache
def output_of(*command: str) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@functools.cache
def digest_of(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def flags_for_clang(command: str) -> list[str]:
    compiler, *arguments = shlex.split(command)
    # Warnings fail the check either way, and this lets builds with and without -Werror share results.
    flags = [flag for flag in arguments[: arguments.index("-o")] if flag != "-Werror"]
    # Clang's own omp.h is in a package that conflicts with those of its other versions, so borrow the compiler's.
    return [*flags, "-idirafter", output_of(compiler, "-print-file-name=include").strip()]


def content_key(source: Path, flags: list[str]) -> str:
    rule = output_of(CLANG, *flags, "-M", str(source))
    _, *included = shlex.split(rule.replace("\\\n", " "))
    parts = [
        output_of(CLANG_TIDY, "--version"),
        output_of(CLANG_TIDY, "--dump-config", str(source), "--"),
        *flags,
        *(f"{path} {digest_of(path)}" for path in included),
    ]
    return hashlib.sha256("\0".join(parts).replace(str(ROOT), "").encode()).hexdigest()


def check(source: Path, command: str | None, cache: Path) -> Outcome:
    if command is None:
        return Outcome(complaints=f"{source}: no CMake target compiles this file")
    flags = flags_for_clang(command)
    try:
        passed = cache / content_key(source, flags)
    except subprocess.CalledProcessError as error:
        return Outcome(complaints=error.stderr)
    if passed.exists():
        return Outcome(cached=True)
    done = subprocess.run([CLANG_TIDY, "--quiet", source, "--", *flags], check=False, capture_output=True, text=True)
    if done.returncode != 0:
        return Outcome(complaints=f"{done.stdout}{done.stderr}{source}: clang-tidy exited with {done.returncode}")
    passed.touch()
    return Outcome()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="the directory with compile_commands.json")
    parser.add_argument("--cache", type=Path, required=True, help="where passes are remembered")
    parser.add_argument("--jobs", type=int, required=True)
    parser.add_argument("sources", type=Path, nargs="+")
    options = parser.parse_args()

    entries = json.loads((options.build / "compile_commands.json").read_text())
    commands = {Path(entry["file"]).resolve(): entry["command"] for entry in entries}
    options.cache.mkdir(parents=True, exist_ok=True)

    cached = failed = 0
    with ThreadPoolExecutor(options.jobs) as pool:
        sources = [source.resolve() for source in options.sources]
        for outcome in pool.map(lambda source: check(source, commands.get(source), options.cache), sources):
            cached += outcome.cached
            if outcome.complaints is not None:
                failed += 1
                print(outcome.complaints, flush=True)
    print(f"clang-tidy: {len(sources)} sources, {cached} unchanged since they passed, {failed} with complaints")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
