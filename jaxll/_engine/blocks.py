"""A run of any number of seeds as one pure function."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxll._backends.backend import Backend
from jaxll._backends.lane import Lane, PerSeedArgs, SharedArgs, trace_lane
from jaxll._backends.layout import choose_backend
from jaxll._core.checks import is_stepped, is_traced
from jaxll._core.leaves import freeze, is_ours, parts_of
from jaxll._engine.derivatives import differentiably
from jaxll._game.debugging import Runs, play_in_python, raise_first
from jaxll._game.faults import nan_after_fault
from jaxll._game.game import RunInputs
from jaxll._game.memory import device_bytes
from jaxll._game.plan import Plan
from jaxll._game.schedules import Played


def prepare(
    plan: Plan, shared: SharedArgs, per_seed: PerSeedArgs
) -> tuple[Backend, Lane, SharedArgs]:
    """Return the back end, the program, and `shared` with its inputs frozen."""
    device = jax.default_device.value or jax.default_backend()
    platform = device if isinstance(device, str) else device.platform
    backend = choose_backend(
        shared.inputs.env, plan, num_seeds=len(per_seed.seeds), platform=platform
    )
    shared = shared._replace(inputs=freeze(shared.inputs))
    return backend, trace_lane(backend.loops, plan, shared, per_seed), shared


def play_seeds(plan: Plan, shared: SharedArgs, per_seed: PerSeedArgs) -> tuple[Played, Lane | None]:
    """Return results `[seeds, ...]`, and the program if there is one. A fault raises, if it can."""
    inputs, count = shared.inputs, len(per_seed.seeds)
    runs = Runs(inputs, plan, shared.key, per_seed.seeds, shared.clock, per_seed.state)
    if is_stepped() and not is_traced(shared, per_seed):
        return play_in_python(runs), None
    backend, lane, shared = prepare(plan, shared, per_seed)
    lane.shapes.footprint.check(device_bytes(), "the device has", seeds=count, lanes=backend.seeds)
    played = differentiably(backend, plan, lane, shared, per_seed)
    if is_traced(played):
        metrics = nan_after_fault(played.metrics, _has_sound_arguments(inputs))
        return played._replace(metrics=metrics), lane
    raise_first(played.fault, runs)
    return played, lane


def _has_sound_arguments(inputs: RunInputs) -> Array:
    """Our constructors turn a bad traced argument into NaN throughout, which a run may not meet."""
    fields = (vars(part).values() for part in parts_of(inputs) if _is_our_module(part))
    arrays = [array for values in fields for array in values if isinstance(array, jax.core.Tracer)]
    floats = [a for a in arrays if a.size and jnp.issubdtype(a.dtype, jnp.floating)]
    return ~jnp.array([jnp.isnan(array).all() for array in floats], bool).any()


def _is_our_module(part: object) -> bool:
    return hasattr(part, "__dataclass_fields__") and is_ours(part)
