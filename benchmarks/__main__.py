"""Runs benchmarks by name. Each is a module in this folder with a docstring and `run(settings)`."""

import argparse
import importlib
from pathlib import Path

from benchmarks.harness import Settings


def main() -> None:
    modules = sorted(Path(__file__).parent.glob("[a-z]*.py"))
    names = [path.stem for path in modules if "\ndef run(" in path.read_text()]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="+", choices=names)
    parser.add_argument("--data", type=Path, help="the folder of public suites")
    parser.add_argument("--cities", type=Path, help="a folder of cities to use instead of generated ones")
    parser.add_argument("--out", type=Path, help="keep results as JSON, and figures, in this folder")
    parser.add_argument("--quick", action="store_true", help="a few instances only")
    parser.add_argument("--families", type=Path, help="a module that generates feasible programs")
    parser.add_argument("--seed", type=int, default=0, help="for generated tables")
    args = parser.parse_args()
    for name in args.names:
        importlib.import_module(f"benchmarks.{name}").run(
            Settings(args.data, args.cities, args.out, args.quick, args.families, args.seed)
        )


if __name__ == "__main__":
    main()
