"""Benchmarks in parts, each of which prints a Markdown table."""

import argparse


def row(*cells):
    print("|", " | ".join(f"{c:.4f}" if isinstance(c, float) else str(c) for c in cells), "|", flush=True)


def heading(*cells):
    row(*cells)
    print("|---" * len(cells) + "|")


def run_parts(module, description, functions):
    """Run the part that the command line names, or all. Each takes the names of its rows, and a number of draws."""
    parts = {part.__name__: part for part in functions}
    parser = argparse.ArgumentParser(prog=f"python -m benchmarks.{module}", description=description)
    parser.add_argument("part", nargs="?", choices=parts, help="by default all of them")
    parser.add_argument("names", nargs="*", help="the rows of its table; by default all")
    parser.add_argument("--draws", type=int, help="of the data, for each row")
    options = parser.parse_args()
    for part in [parts[options.part]] if options.part else functions:
        print(f"\n{part.__doc__}\n")
        part(options.names, options.draws)
