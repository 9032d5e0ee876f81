"""python -m benchmarks [NAME ...] [--repeats N]"""

import argparse

from benchmarks import timing
from benchmarks.names import NAMES, measure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=[*NAMES, []], help="by default, all")
    parser.add_argument("--repeats", type=int, default=3, help="times are medians of this many runs")
    options = parser.parse_args()
    for name in options.names or NAMES:
        print(f"\n## {name}", flush=True)
        timing.apart(measure, name, options.repeats)


if __name__ == "__main__":
    main()
