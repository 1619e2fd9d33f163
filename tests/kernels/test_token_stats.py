import chex
import interpreter
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl import UserError
from jaxrl.kernels import TokenStats, token_stats
from jaxrl.kernels.statistics import in_pieces
from jaxrl.kernels.statistics_pallas import Blocks
from jaxrl.kernels.statistics_xla import Chunks

NO_MESH = jax.sharding.get_abstract_mesh()


def inputs(tokens=9, width=8, vocab=37, scale=1.0):
    rng = np.random.default_rng(0)
    hidden, head = (rng.normal(size=(n, width)).astype(np.float32) for n in (tokens, vocab))
    return scale * hidden, head, np.linspace(0, vocab - 1, tokens).astype(int)


@pytest.mark.parametrize("impl", ["reference", "xla", "pallas"])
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

    ours = gradients(lambda h, w, t: in_pieces(Chunks(size), NO_MESH, h, w, targets, 1 / t))
    dense = gradients(lambda h, w, t: token_stats(h, w, targets, temperature=t, impl="reference"))
    for a, b in zip(ours, dense, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("seed", range(6))
def test_pallas_matches_the_reference_under_the_tpu_interpreter(seed):
    rng, dtype = np.random.default_rng(seed), [jnp.float32, jnp.bfloat16][seed % 2]
    tokens, width, vocab = rng.integers([1, 4, 2], [400, 140, 700]).tolist()
    if seed == 3:  # two cores, an odd number of blocks, and several spans, all at once
        tokens, vocab = 200, 300
    hidden, head = (jnp.asarray(rng.normal(size=(n, width)), dtype) for n in (tokens, vocab))
    targets, scale = rng.integers(vocab, size=tokens), jnp.asarray(rng.uniform(0.1, 0.6, tokens))
    cotangent = TokenStats(*rng.normal(size=(3, tokens)).astype(np.float32))
    blocks = Blocks(128, span=[128, 256, 512][seed % 3], strip=64, cores=1 + seed // 3)

    def dense(hidden, head, scale):
        return token_stats(hidden, head, targets, temperature=1 / scale, impl="reference")

    def ours(hidden, head, scale):
        return in_pieces(blocks, NO_MESH, hidden, head, targets, scale)

    with interpreter.checked(seed) as finish:
        values, backward = finish(jax.jit(lambda *x: jax.vjp(ours, *x))(hidden, head, scale))
        grads = finish(jax.jit(lambda fn: fn(cotangent))(backward))
    expected, backward = jax.vjp(dense, hidden.astype(float), head.astype(float), scale)
    np.testing.assert_allclose(values, expected, atol=1e-4)
    for found, wanted in zip(grads, backward(cotangent), strict=True):
        error = np.abs(found.astype(float) - wanted).max() / np.abs(wanted).max()
        assert error < (1e-4 if dtype == jnp.float32 else 0.02)


@pytest.mark.parametrize("impl", ["xla", "pallas"])
def test_a_sharded_vocabulary_gives_the_same_and_is_never_gathered(impl):
    mesh = jax.sharding.Mesh(np.reshape(jax.devices(), (2, 4)), ("data", "model"))
    hidden, head, targets = inputs(tokens=10, vocab=4 * 131)

    def both(impl, hidden, head):
        def loss(hidden, head):
            stats = token_stats(hidden, head, targets, temperature=0.7, impl=impl)
            return (jnp.stack(stats) * np.linspace(-1, 2, 30).reshape(3, 10)).sum(), stats

        return jax.grad(loss, (0, 1), has_aux=True)(hidden, head)

    places = [jax.NamedSharding(mesh, jax.P(axis)) for axis in mesh.axis_names]
    split = jax.device_put([hidden, head], places)
    compiled = jax.jit(both, static_argnums=0).lower(impl, *split).compile()
    expected = jax.jit(both, static_argnums=0)("reference", hidden, head)
    chex.assert_trees_all_close(found := compiled(*split), expected, atol=1e-4, rtol=1e-4)
    assert found[0][1].sharding.shard_shape(head.shape) == (131, 8)
    assert "all-gather" not in compiled.as_text()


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
