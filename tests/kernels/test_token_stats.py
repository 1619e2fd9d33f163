import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl import UserError
from jaxrl.kernels import token_stats
from jaxrl.kernels.statistics import chunked


def inputs(tokens=9, width=8, vocab=37, scale=1.0):
    rng = np.random.default_rng(0)
    hidden, head = (rng.normal(size=(n, width)).astype(np.float32) for n in (tokens, vocab))
    return scale * hidden, head, np.linspace(0, vocab - 1, tokens).astype(int)


@pytest.mark.parametrize("impl", ["reference", "xla"])
@pytest.mark.parametrize("temperature", [1.0, 0.05, np.linspace(0.5, 2, 600)])
def test_values_match_float64(impl, temperature):
    hidden, head, targets = inputs(tokens=600, vocab=4001)
    z = hidden.astype(float) @ head.T / np.reshape(temperature, (-1, 1))
    logprobs = z - np.logaddexp.reduce(z, axis=1, keepdims=True)
    expected = (
        logprobs[np.arange(600), targets],
        -(np.exp(logprobs) * logprobs).sum(1),
        logprobs.mean(1),
    )
    stats = token_stats(hidden, head, targets, temperature=temperature, impl=impl)
    np.testing.assert_allclose(stats, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("size", [5, 16, 37])
def test_chunked_gradients_match_the_dense_form(size):
    hidden, head, targets = inputs()
    cotangent = np.random.default_rng(1).normal(size=(3, 9))

    def gradients(fn):
        loss = jax.grad(lambda *args: (jnp.stack(fn(*args)) * cotangent).sum(), (0, 1, 2))
        return jax.jit(loss)(hidden, head, jnp.linspace(0.5, 2, 9))

    ours = gradients(lambda h, w, t: chunked(size, h, w, targets, 1 / t))
    dense = gradients(lambda h, w, t: token_stats(h, w, targets, temperature=t, impl="reference"))
    for a, b in zip(ours, dense, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-4)


def test_the_logits_never_exist_forward_or_backward():
    tokens, vocab = 2048, 50_000
    shapes = [jax.ShapeDtypeStruct((n, 16), jnp.float32) for n in (tokens, vocab)]

    def scratch(impl):
        def loss(hidden, head):
            return sum(token_stats(hidden, head, jnp.zeros(tokens, int), impl=impl)).sum()

        compiled = jax.jit(jax.grad(loss, (0, 1))).lower(*shapes).compile()
        return compiled.memory_analysis().temp_size_in_bytes / (4 * tokens * vocab)

    assert scratch("auto") < 0.15 < 1 <= scratch("reference")


def test_bfloat16_inputs_give_float32_logits():
    hidden, head, targets = inputs(scale=5.0)
    narrow = [jnp.asarray(x, jnp.bfloat16) for x in (hidden, head)]
    stats = token_stats(*narrow, targets)
    exact = token_stats(*(x.astype(jnp.float32) for x in narrow), targets, impl="reference")
    assert {stat.dtype for stat in stats} == {np.dtype("float32")}
    np.testing.assert_allclose(stats, exact, atol=1e-4)


def test_an_unknown_implementation_is_named():
    with pytest.raises(UserError, match="'xal'.*'xla'"):
        token_stats(*inputs(), impl="xal")
