"""Writes the stored formats' fixtures: `python -m tests.study.write_fixtures FOLDER`.

Run it for a new format version only. The files of a released version must open for good, so a
test that fails on them needs a reader for the old layout, not new files.
"""

import sys
from pathlib import Path

import numpy as np

from tests.study.common import small_run

LOSSES = (np.arange(3 * 4 * 2 * 3).reshape(3, 4, 2, 3) * 7 % 11) / 10


def main(folder):
    small_run(seeds=8, checkpoint=folder / "checkpoint-v3")
    small_run(seeds=8, record="final_state").save(folder / "result-v3.npz")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
