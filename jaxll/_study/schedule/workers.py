"""Threads that leave the caller free to be interrupted, and a progress bar.

A compiled call cannot be cancelled, and `ThreadPoolExecutor` waits for its threads at exit, so
Ctrl-C would wait for a call that may take minutes. These threads are daemons instead.
"""

import atexit
import contextlib
import queue
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import jax

Item = TypeVar("Item")
Value = TypeVar("Value")
Tick = Callable[[], object] | None
"""Is called now and then during long work. It may raise, as when another process has failed."""

_NAME = "jaxll"
_TICK_SECONDS = 0.2
_EXIT_SECONDS = 5
GRACE_SECONDS = 0.5
"""How long an interrupt waits for the blocks under way."""
PATIENCE_SECONDS = 5
"""How long a run's error waits for that of an earlier seed, so that a rerun names the same one."""

# A `with` block sets these for its own thread alone, and they act when a program is called.
_SETTINGS = (jax.enable_x64, jax.default_device, jax.debug_nans, jax.debug_infs)


def work_through(
    items: Sequence[Item],
    compute: Callable[[Item], Value],
    keep: Callable[[Item, Value], None] = lambda item, value: None,
    *,
    threads: int,
    tick: Tick = None,
    grace: float = GRACE_SECONDS,
) -> None:
    """Call `keep(item, compute(item))` for each item, while this thread calls `tick` now and then.

    An error or an interrupt starts nothing more. It is raised once the items under way are kept,
    or `grace` seconds have passed and no `keep` is under way. Of several errors, that of the
    earliest item is raised.
    """
    remaining, stop = enumerate(items), threading.Event()
    errors: dict[int, BaseException] = {}
    ended: set[int] = set()
    settings = [(setting, setting.value) for setting in _SETTINGS]
    endings: queue.SimpleQueue[None] = queue.SimpleQueue()
    keeping = [threading.Lock() for _ in range(min(threads, len(items)))]

    def work(lock: threading.Lock) -> None:
        with contextlib.ExitStack() as contexts:
            contexts.callback(endings.put, None)
            for setting, chosen in settings:
                contexts.enter_context(setting(chosen))
            while not stop.is_set() and (turn := next(remaining, None)):
                number, item = turn
                try:
                    value = compute(item)
                    with lock:
                        keep(item, value)
                except BaseException as error:
                    errors[number] = error
                    stop.set()
                ended.add(number)

    pool = [threading.Thread(target=work, args=(k,), name=_NAME, daemon=True) for k in keeping]
    try:
        for thread in pool:
            thread.start()
        running, patience = len(pool), PATIENCE_SECONDS / _TICK_SECONDS
        while running and patience > 0 and not (errors and ended.issuperset(range(min(errors)))):
            try:
                endings.get(timeout=_TICK_SECONDS)
                running -= 1
            except queue.Empty:
                if tick:
                    tick()
                patience -= bool(errors)
        if errors:
            raise errors[min(errors)]
    finally:
        stop.set()
        deadline = time.monotonic() + grace
        for thread in filter(threading.Thread.is_alive, pool):
            thread.join(max(0, deadline - time.monotonic()))
        for lock in keeping:
            with lock:
                pass


@atexit.register
def _let_blocks_end() -> None:
    """Give interrupted blocks a moment, since exiting while one is inside JAX would abort."""
    deadline = time.monotonic() + _EXIT_SECONDS
    for thread in threading.enumerate():
        if thread.name == _NAME:
            thread.join(max(0, deadline - time.monotonic()))


@contextlib.contextmanager
def progress_bar(total: int, *, wanted: bool) -> Iterator[Callable[[int, float], None]]:
    """Yield a function to tell how much of a block is done. The bar needs a terminal."""
    if not (wanted and sys.stderr is not None and sys.stderr.isatty()):
        yield lambda block, amount: None
        return
    import typer

    done: dict[int, int] = {}
    lock = threading.Lock()

    def advance(block: int, amount: float) -> None:
        with lock:
            bar.update(int(amount) - done.get(block, 0))
            done[block] = int(amount)

    with typer.progressbar(length=total, label="Running", file=sys.stderr) as bar:
        yield advance
