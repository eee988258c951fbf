import gc
import os
from pathlib import Path

import jax
import pytest
from hypothesis import settings

settings.register_profile("quick", deadline=None, derandomize=True, max_examples=25, database=None)
settings.load_profile("quick")

# JAX's caches grow large over a suite, and the default collector rescans them too often.
gc.set_threshold(200_000, 50, 100)

# Commands under test would turn on the user's own cache, here and in the processes they start.
if not jax.config.jax_compilation_cache_dir:
    jax.config.update("jax_enable_compilation_cache", False)
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The engine and the compiler are tested as users get them."""
    for item in items:
        if item.path.parent.name in ("engine", "native") and not item.get_closest_marker(
            "thorough"
        ):
            item.add_marker("optimised")


def pytest_sessionfinish():
    gc.freeze()  # or pytest and Python scan those caches several more times on their way out


@pytest.fixture(autouse=True, scope="module")
def _room_for_programs():
    """A compiled program takes dozens of memory maps, and Linux gives a process 65,530."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 40_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture
def x64():
    """Float64 for one test."""
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="session")
def shared():
    """The folder of reference data beside the checkout; a plain clone has none."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("no reference data beside the checkout")
    return folder
