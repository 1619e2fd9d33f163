"""Runs Pallas kernels under the TPU interpreter, with all its checks on."""

import contextlib

import jax
from jax._src.pallas.mosaic.interpret import interpret_pallas_call
from jax.experimental.pallas import tpu as pltpu


@contextlib.contextmanager
def checked(seed=0):
    """Two cores take the parallel axes in a random order, and fresh memory holds NaN."""
    params = pltpu.InterpretParams(
        detect_races=True,
        out_of_bounds_reads="raise",
        uninitialized_memory="nan",
        num_cores_or_threads=2,
        random_seed=seed,
    )
    pltpu.reset_tpu_interpret_mode_state()
    with pltpu.force_tpu_interpret_mode(params):
        yield finish


def finish(result):
    """Waits for one kernel, and fails on any race in it."""
    jax.block_until_ready(result)
    assert not interpret_pallas_call.races.races_found
    return result
