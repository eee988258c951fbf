"""One run across the processes of `jax.distributed`.

Each process runs its own seeds on its own devices. They meet only to share out the cards, to learn
that all are still alive, and at the end to exchange results.
"""

import contextlib
import ipaddress
import json
import os
import socket
import sys
from collections.abc import Callable, Iterator

import jax
import numpy as np
from jax._src import clusters, distributed, xla_bridge
from jax._src.lib import _jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.typing import ArrayLike

from jaxll._core.checks import as_count
from jaxll._core.describe import digest
from jaxll._study.cluster import cards
from jaxll._study.table import CellTable

_RUNNING, _FINISHED, _FAILED = range(3)
_BYTES_PER_EXCHANGE = 2**25
_HEARTBEAT_SECONDS = 60
_START_SECONDS = 300
_RESUME = "start all processes again; with a checkpoint they resume"


class ProcessLost(ConnectionError):
    """A process of a distributed run died, so no further exchange can succeed."""


@contextlib.contextmanager
def connected(
    coordinator: str | None = None,
    *,
    num_processes: int | None = None,
    process_id: int | None = None,
) -> Iterator[bool]:
    """Join a distributed run for a command's lifetime. Yields whether this process should write.

    What is left out comes from the cluster (SLURM, Open MPI). The coordinator listens on its own
    address alone, unless JAX_COORDINATOR_BIND_ADDRESS names another. Each process also listens for
    results, at the address from which it reaches the coordinator.
    """
    coordinator = coordinator or os.environ.get("JAX_COORDINATOR_ADDRESS")
    given = (coordinator, num_processes, process_id)
    # `initialize` would do this itself, but then listens on every interface.
    detect = clusters.ClusterEnv.auto_detect_unset_distributed_params
    address, count, process, guessed_ids = (
        detect(*given, None, None, _START_SECONDS) if None in given else (*given, None)
    )
    if address is None or count is None or process is None:
        raise ValueError(
            "no cluster was found; start the command with srun or mpirun, or give --coordinator, "
            "--num-processes and --process-id"
        )
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal()):
        raise ValueError(f"the coordinator must be HOST:PORT, got {address!r}")
    as_count("process_id", process, minimum=0, maximum=as_count("num_processes", count) - 1)
    seen = cards.visible_cards()
    is_chosen = bool(os.environ.get("JAX_LOCAL_DEVICE_IDS"))
    # This service would swallow SIGTERM, with which schedulers and `kill` end a job.
    jax.config.update("jax_enable_preemption_service", False)
    listen_at = os.environ.get("JAX_COORDINATOR_BIND_ADDRESS", address)
    try:
        jax.distributed.initialize(
            address,
            count,
            process,
            local_device_ids=None if seen or is_chosen else guessed_ids,
            cluster_detection_method="deactivate",
            initialization_timeout=_START_SECONDS,
            coordinator_bind_address=listen_at,
            heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
        )
    except jax.errors.JaxRuntimeError as error:
        attempt = f"listen on {listen_at}" if process == 0 else f"reach {address}"
        raise ConnectionError(f"process {process} could not {attempt}: {error}") from None
    if jax.distributed.is_initialized():
        _share_cards([] if is_chosen else seen, process, count)
        _listen_for_results(
            _own_address(listen_at, address) if process == 0 else _own_address(address)
        )
    try:
        yield jax.process_index() == 0
    except ProcessLost as error:
        # An orderly exit would wait for the dead process until the heartbeat times out.
        sys.stdout.flush()
        print(f"jaxll: error: {error}", file=sys.stderr, flush=True)
        os._exit(1)


def _own_address(*coordinators: str) -> str | None:
    """Find the address from which this host reaches the first of these that is no wildcard."""
    for coordinator in coordinators:
        host, _, port = coordinator.rpartition(":")
        # Gloo needs one family in all processes, and a name may have addresses of both.
        with contextlib.suppress(OSError):
            found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_DGRAM)
            family, kind, _, _, peer = min(found, key=lambda entry: entry[0] != socket.AF_INET)
            if not ipaddress.ip_address(peer[0]).is_unspecified:
                with socket.socket(family, kind) as probe:
                    probe.connect(peer)  # this only picks a route, and sends nothing
                    return probe.getsockname()[0]
    return None


def _listen_for_results(address: str | None) -> None:
    """Gloo, which carries them, listens on the address of the host's name unless told another.

    That address may be loopback on a cluster, or public on a laptop. JAX has no option for it.
    """

    def cpu_client() -> object:
        store = distributed.global_state.client
        gloo = _jax.make_gloo_tcp_collectives(distributed_client=store, hostname=address)
        return xla_bridge.make_cpu_client(gloo)

    if jax.config.values["jax_cpu_collectives_implementation"] == "gloo":
        xla_bridge.register_backend_factory("cpu", cpu_client, priority=0, fail_quietly=False)


def _share_cards(seen: list[str], process: int, count: int) -> None:
    """Processes that see the same cards divide them, before any back end starts.

    JAX would give each its local rank's card, which `--gpus-per-task` hides, or else all of them.
    """
    store = distributed.global_state.client
    assert store is not None
    store.key_value_set(f"jaxll/cards/{process}", json.dumps(seen))
    if not seen:
        return
    everyone = [
        json.loads(store.blocking_key_value_get(f"jaxll/cards/{other}", 1000 * _START_SECONDS))
        for other in range(count)
    ]
    own = cards.own_cards(everyone, process)
    jax.config.update("jax_cuda_visible_devices", ",".join(map(str, own)))
    if everyone.count(seen) > len(seen):  # the first process would take most of a card's memory
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def _unchanged(array: jax.Array) -> jax.Array:
    return array


def _exchange(value: ArrayLike) -> np.ndarray:
    """Stack the values of all processes."""
    # NCCL fails between processes that share a card, or that cannot see each other's.
    backend = "cpu" if "cpu" in (jax.config.values["jax_platforms"] or "cpu") else None
    # One device speaks for each process. JAX's `process_allgather` needs equally many in all.
    speakers = [jax.local_devices(process, backend)[0] for process in range(jax.process_count())]
    try:
        with jax.set_mesh(mesh := Mesh(np.array(speakers), ("processes",))):
            split = NamedSharding(mesh, PartitionSpec("processes"))
            parts = jax.make_array_from_process_local_data(split, np.asarray(value)[None])
            whole = jax.jit(_unchanged, out_shardings=PartitionSpec())(parts)
        return np.asarray(whole.addressable_data(0))
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        raise ProcessLost(f"another process of this run has died; {_RESUME}") from error


class _PeerFailed(ConnectionError):
    pass


def _all_finished(own: int) -> bool:
    states = _exchange(np.int32(own))
    if own != _FAILED and (states == _FAILED).any():
        raise _PeerFailed(f"process {(states == _FAILED).argmax()} of this run failed; {_RESUME}")
    return bool((states == _FINISHED).all())


@contextlib.contextmanager
def watching() -> Iterator[Callable[[], object]]:
    """Yield a function to call while working. All processes leave together, or all raise."""
    try:
        yield lambda: _all_finished(_RUNNING)
    except (ProcessLost, _PeerFailed):
        raise
    except BaseException:
        with contextlib.suppress(ProcessLost):
            _all_finished(_FAILED)
        raise
    while not _all_finished(_FINISHED):
        pass


def check_agreement(study: object, seeds: np.ndarray) -> None:
    """Refuse unless all processes have these seeds, and this description of the study."""
    own = np.frombuffer(digest(json.dumps(study).encode(), seeds).encode(), np.uint8)
    everyone = _exchange(own)
    if (differs := (everyone != everyone[0]).any(-1)).any():
        raise ValueError(
            f"process {differs.argmax()} was given another experiment, key or seeds than process "
            "0; to run something in one process alone, pass shard='1/1'"
        )


@contextlib.contextmanager
def sharing(table: CellTable) -> Iterator[Callable[[], object]]:
    """Leave this process its part of the unfinished rows, and afterwards exchange the results."""
    rows, count, own = np.flatnonzero(~table.done[0]), jax.process_count(), jax.process_index()
    # All parts are equally long, since spare places repeat the last row.
    parts = np.pad(rows, (0, -len(rows) % count), "edge").reshape(count, -1)
    table.done[:, np.setdiff1d(rows, parts[own])] = True
    with watching() as tick:
        yield tick
    for _, array in sorted(table.arrays.items()):
        step = max(1, _BYTES_PER_EXCHANGE // (count * array[:, 0].nbytes))
        for piece in np.split(parts, range(step, parts.shape[1], step), axis=1):
            array[:, piece] = _exchange(array[:, piece[own]]).swapaxes(0, 1)


def total(count: int) -> int:
    """Sum over the processes counts that may not fit in 32 bits."""
    return int(_exchange(np.array([count], np.int64).view(np.int32)).copy().view(np.int64).sum())
