"""NVIDIA cards, found without starting JAX's back ends."""

import functools
import glob
import itertools
import os
import socket
import subprocess
import warnings
from collections.abc import Sequence

import jax


def visible_cards() -> list[str]:
    """Name each card that CUDA would show, alike in all processes that see the same card."""
    present = _present_cards()
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return present

    def is_present(entry: str) -> bool:
        if entry.isdecimal():
            return int(entry) < len(present)
        # Device files give no UUID, and the listing kept here has no MIG instances.
        if entry.startswith("GPU-") and any("UUID" in card for card in present):
            return any(f"UUID: {entry}" in card for card in present)
        return bool(present) and entry.startswith(("GPU-", "MIG-"))

    # CUDA reads this list up to its first invalid entry: an absent card, -1 or SLURM's NoDevFiles.
    entries = itertools.takewhile(is_present, map(str.strip, chosen.split(",")))
    return [f"{entry} of {present} on {socket.gethostname()}" for entry in entries]


def _present_cards() -> list[str]:
    """The driver knows which cards a scheduler has hidden; the device files do not."""
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=20)
    except (OSError, subprocess.TimeoutExpired):
        return [f"{socket.gethostname()}:{path}" for path in sorted(glob.glob("/dev/nvidia[0-9]*"))]
    return [line for line in listing.stdout.splitlines() if line.startswith("GPU ")]


def own_cards(seen: Sequence[Sequence[str]], process: int) -> list[int]:
    """Pick a process's cards among those that it sees, given what each process sees."""
    sharers = [other for other, cards in enumerate(seen) if cards == seen[process]]
    count, place = len(seen[process]), sharers.index(process)
    if count < len(sharers):
        return [place % count] if count else []
    each = count // len(sharers)  # all get as many seeds, so a spare card would gain nothing
    return list(range(place * each, (place + 1) * each))


@functools.cache
def note_ignored_card() -> None:
    """Say once if JAX fell back to the CPU beside a card. JAX_PLATFORMS makes that a choice."""
    is_fallback = jax.default_backend() == "cpu" and not jax.config.values["jax_platforms"]
    if is_fallback and visible_cards():
        warnings.warn(
            "this machine has an NVIDIA GPU, but JAX runs on its CPU; install jaxll's `cuda` extra "
            "to use the card, or set JAX_PLATFORMS=cpu to keep the CPU",
            stacklevel=3,
        )
