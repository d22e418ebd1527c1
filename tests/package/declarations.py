#!/usr/bin/env python3
"""Checks that the shared library exports everything that the public headers declare and do not define.

Clang lists the declarations with the names that the linker knows them by, so a new one is checked without being listed
anywhere. That catches one that is hidden, and one that nobody defined.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Node = dict[str, Any]

FUNCTIONS = {"FunctionDecl", "CXXMethodDecl", "CXXConstructorDecl", "CXXDestructorDecl", "CXXConversionDecl"}
# Templates are not entered: the user's own compiler makes their code.
SCOPES = {"NamespaceDecl", "CXXRecordDecl", "FriendDecl", "LinkageSpecDecl"}
BODIES = {"CompoundStmt", "CXXTryStmt"}
NEEDS_NO_BODY = ("isImplicit", "explicitlyDefaulted", "explicitlyDeleted", "pure")


def output_of(*command: str | Path, given: str = "") -> str:
    return subprocess.run(command, input=given, check=True, stdout=subprocess.PIPE, text=True).stdout


def syntax_trees(clang: str, include: Path, headers: list[Path]) -> Iterator[Node]:
    """One tree for each time that the headers open the namespace."""
    source = "".join(f'#include "{header}"\n' for header in headers)
    dump = ["-fsyntax-only", "-Xclang", "-ast-dump=json", "-Xclang", "-ast-dump-filter=tenon"]
    text = output_of(clang, "-std=c++20", "-w", "-I", include, *dump, "-x", "c++", "-", given=source)
    end = 0
    while (start := text.find("{", end)) >= 0:
        tree, end = json.JSONDecoder().raw_decode(text, start)
        yield tree


def declarations_in(node: Node) -> Iterator[Node]:
    if node.get("kind") in SCOPES:
        for child in node.get("inner", []):
            yield from declarations_in(child)
    elif node.get("kind") in {*FUNCTIONS, "VarDecl"} and "mangledName" in node:
        yield node


def is_defined_in_header(declaration: Node) -> bool:
    if declaration["kind"] == "VarDecl":
        return "init" in declaration or declaration.get("inline", False)
    has_body = any(child.get("kind") in BODIES for child in declaration.get("inner", []))
    return has_body or any(mark in declaration for mark in NEEDS_NO_BODY)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clang", required=True)
    parser.add_argument("--nm", required=True)
    parser.add_argument("--library", type=Path, required=True)
    parser.add_argument("--include", type=Path, required=True, help="the folder that holds tenon/")
    parser.add_argument("headers", type=Path, nargs="+")
    options = parser.parse_args()

    trees = syntax_trees(options.clang, options.include, options.headers)
    declarations = [declaration for tree in trees for declaration in declarations_in(tree)]
    needed = {declaration["mangledName"]: declaration for declaration in declarations}
    for declaration in filter(is_defined_in_header, declarations):
        needed.pop(declaration["mangledName"], None)
    if not needed:
        print("the headers declare nothing that the library should export")
        return 1

    listing = output_of(options.nm, "--dynamic", "--defined-only", options.library)
    missing = sorted(needed.keys() - {line.split()[-1] for line in listing.splitlines()})
    for symbol in missing:
        print(f"not exported: {needed[symbol]['name']}, of type {needed[symbol]['type']['qualType']} ({symbol})")
    print(f"{len(needed)} declarations, {len(missing)} not exported")
    return 1 if missing else 0


if __name__ == "__main__":
    sys.exit(main())
