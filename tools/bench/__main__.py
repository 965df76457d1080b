"""Time dhsl-dist beside its peers, on an otherwise idle machine. docs/results.md has the figures.

python -m tools.bench --data FOLDER                # every part
python -m tools.bench --data FOLDER als serving    # some parts
"""

import argparse
from pathlib import Path

from dhsl_dist.cli.allocator import use_huge_pages
from tools.bench import floor, races, scaling


def main() -> None:
    use_huge_pages()  # as the commands do; the peers on torch gain from it too
    with_peers = races.paper_step, races.als, races.lightgcn, races.serving
    alone = (
        floor.floor,
        scaling.whole,
        scaling.ranks,
        scaling.shapes,
        scaling.commands,
        scaling.large,
    )
    parts = {part.__name__: part for part in (*with_peers, *alone)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="part", help=", ".join(parts))
    parser.add_argument("--data", type=Path, required=True, help="holds ranking/NAME/train.parquet")
    parser.add_argument("--scratch", type=Path, default=Path("runs/bench"))
    parser.add_argument("--turns", type=int, default=5)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"there is no part {', '.join(unknown)}")
    for name in arguments.parts or parts:
        parts[name](arguments.data, arguments.scratch, arguments.turns)


if __name__ == "__main__":
    main()
