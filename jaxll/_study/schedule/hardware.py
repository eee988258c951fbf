"""The devices of a run."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax

from jaxll._backends.kernels import usable_cores


class Hardware(NamedTuple):
    devices: tuple[jax.Device, ...]

    @classmethod
    def choose(cls, devices: Sequence[jax.Device] | None) -> "Hardware":
        """Take the given devices; else the one under `jax.default_device`; else all local ones."""
        if devices is None:
            default = jax.default_device.value
            is_platform = default is None or isinstance(default, str)
            devices = jax.local_devices(backend=default) if is_platform else [default]
        chosen = tuple(devices) if isinstance(devices, Sequence) else (devices,)
        is_valid = chosen and all(isinstance(device, jax.Device) for device in chosen)
        local = jax.local_devices(backend=chosen[0].platform) if is_valid else []
        if not is_valid or len(set(chosen) & set(local)) != len(chosen):
            raise ValueError(
                f"devices must be distinct members of one jax.local_devices(), got {devices!r}"
            )
        return cls(chosen)

    @property
    def platform(self) -> str:
        return self.devices[0].platform

    @property
    def threads(self) -> int:
        """Blocks in flight. On an accelerator the second runs while the first is copied out."""
        return -(-usable_cores() // len(self.devices)) if self.platform == "cpu" else 2

    @property
    def slots(self) -> int:
        """Pieces of work that really run at once."""
        return len(self.devices) * (self.threads if self.platform == "cpu" else 1)

    def free_bytes(self) -> float:
        """Return the room on the fullest device; infinite for a CPU, which reports none."""
        usages = (device.memory_stats() or {} for device in self.devices)
        return min(u.get("bytes_limit", math.inf) - u.get("bytes_in_use", 0) for u in usages)
