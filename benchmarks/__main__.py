"""Runs benchmarks by name, each in a process of its own."""

import argparse
import subprocess
import sys

NAMES = (
    "speed",
    "release",
    "interfaces",
    "live",
    "learners",
    "scaling",
    "files",
    "forecasts",
    "growth",
    "meta_only",
    "minimax",
    "cheaper",
    "bandits",
    "changing",
    "recommended",
    "linear_tasks",
    "transfer_risk",
    "examples",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", default="speed", choices=[*NAMES, "gpu", "all"])
    chosen, options = parser.parse_known_args()
    for name in NAMES if chosen.name == "all" else [chosen.name]:
        print(f"\n== {name}", flush=True)
        if status := subprocess.call([sys.executable, "-m", f"benchmarks.{name}", *options]):
            sys.exit(status)


if __name__ == "__main__":
    main()
