"""Runs generated suites under pytest and under gpulane, and counts the differences.

    python scripts/bench/differential.py [--suites 1000] [--seed 0] [--processes 2] [--keep DIR]

Each seed makes one project of several suites. tests/run/test_differential.py uses the same harness.
"""

import argparse
import math
import sys
import time
from collections import Counter
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from support.differential.compare import compare_seeds
from support.differential.projects import PARTS, SUITES_A_PROJECT


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--suites", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0, help="of the first project")
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave the projects and their results here")
    args = parser.parse_args()

    began, differences = time.monotonic(), 0
    outcomes: Counter[str] = Counter()
    parts: Counter[str] = Counter()
    seeds = range(args.seed, args.seed + math.ceil(args.suites / SUITES_A_PROJECT))
    for comparison in compare_seeds(seeds, args.processes, args.keep):
        outcomes += comparison.outcomes
        parts.update(name for names in comparison.project.suites.values() for name in names)
        differences += len(comparison.differences)
        for difference in comparison.differences:
            print(f"seed {comparison.seed}, {comparison.project.mode}: {difference}", flush=True)
    counts = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common())
    print(
        f"{len(seeds) * SUITES_A_PROJECT} suites in {len(seeds)} runs, of {len(parts)} of {len(PARTS)} parts"
    )
    print(f"{outcomes.total()} tests ({counts}); {differences} differences; {time.monotonic() - began:.0f} s")
    sys.exit(1 if differences else 0)


if __name__ == "__main__":
    main()
