import jax
import pytest

from jaxll._backends.native import compiler
from jaxll._study.schedule.jobs import Job
from tests.study import common


@pytest.fixture(scope="session")
def whole():
    """The small study on 64 seeds, uninterrupted."""
    return common.small_run(seeds=64)


@pytest.fixture
def seeds_run(monkeypatch):
    """The seeds of the blocks that run during a test."""
    seen, run = [], Job.run

    def counting(job, units, seeds, *report):
        seen.extend(seeds.tolist())
        return run(job, units, seeds, *report)

    monkeypatch.setattr(Job, "run", counting)
    return seen


@pytest.fixture
def compilations(monkeypatch):
    """One entry for each kernel, and each program of XLA's, that is compiled during a test."""
    events, emit = [], compiler.emit
    monkeypatch.setattr(compiler, "emit", lambda *given: events.append("kernel") or emit(*given))

    def listen(name, seconds, **details):
        if name.endswith("backend_compile_duration"):
            events.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture
def start_child():
    """Starts processes, and ends any that a failed test leaves behind."""
    children = []

    def start(*arguments, **environment):
        children.append(common.start_child(*arguments, **environment))
        return children[-1]

    yield start
    for child in children:
        with child:
            child.kill()
