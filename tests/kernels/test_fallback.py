"""What `auto` does on a TPU. The interpreter stands in for the chip."""

import jax
import numpy as np
import pytest

from jaxrl.kernels import implementations, sampling, sampling_pallas, splash, statistics
from jaxrl.kernels.statistics_pallas import Blocks
from jaxrl.models import attention

KERNELS = {
    "token_stats forward": (statistics._trial, Blocks, "sums"),
    "token_stats backward": (statistics._trial, Blocks, "gradients"),
    "sample": (sampling._trial, sampling_pallas, "in_blocks"),
    "attention": (attention._trial, splash, "attend"),
}


@pytest.fixture
def on_a_tpu(monkeypatch):
    for name in ("for_tpu", "_has_tpu"):
        monkeypatch.setattr(implementations, name, lambda: True)
    yield
    implementations._passes.cache_clear()
    jax.clear_caches()


def test_off_a_tpu_auto_is_xla():
    assert implementations.resolve("auto", "sample", sampling._trial) == "xla"


@pytest.mark.parametrize(
    "kernel", [k if k == "sample" else pytest.param(k, marks=pytest.mark.slow) for k in KERNELS]
)
def test_a_kernel_is_used_only_if_it_agrees_with_xla(kernel, on_a_tpu, monkeypatch, caplog):
    trial, owner, name = KERNELS[kernel]
    chosen, right = [], getattr(owner, name)
    jax.eval_shape(lambda: chosen.append(implementations.resolve("auto", kernel, trial)))
    assert chosen == ["pallas"] and not caplog.text

    def wrong(*args):
        return jax.tree.map(
            lambda x: x * np.array(1.1 if x.dtype == "bfloat16" else 1.002, x.dtype), right(*args)
        )

    monkeypatch.setattr(owner, name, wrong)
    implementations._passes.cache_clear()
    jax.clear_caches()
    assert implementations.resolve("auto", kernel, trial) == "xla"
    assert f"{kernel} differs from XLA" in caplog.text


def test_a_kernel_that_fails_to_compile_gives_way_too(on_a_tpu, caplog):
    def trial(impl):
        return np.ones(1) if impl == "xla" else 1 / 0

    assert implementations.resolve("auto", "mine", trial) == "xla"
    assert "fails on this chip (division by zero)" in caplog.text
