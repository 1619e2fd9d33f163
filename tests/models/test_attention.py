import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl.models import attention


def dense(q, k, v, visible, completions):
    """JAX's own attention, under the mask written out in full."""
    prompt, place = visible.shape[1], np.arange(q.shape[1])
    owner = np.where(place < prompt, -1, (place - prompt) * completions // (len(place) - prompt))
    mask = (place <= place[:, None]) & ((owner == -1) | (owner == owner[:, None]))
    real = np.pad(visible, ((0, 0), (0, len(place) - prompt)), constant_values=True)
    return jax.nn.dot_product_attention(q, k, v, mask=(mask & real[:, None])[:, None])


@pytest.mark.parametrize("impl", ["xla", "pallas"])
@pytest.mark.parametrize(
    ("prompt", "completions", "length"), [(24, 1, 700), (300, 3, 50), (8, 2, 290)]
)
def test_long_rows_give_dense_attentions_values_and_gradients(impl, prompt, completions, length):
    rng, tokens = np.random.default_rng(0), prompt + completions * length
    q, k, v, weight = (rng.normal(size=(2, tokens, n, 8)).astype(np.float32) for n in (4, 2, 2, 4))
    visible = np.arange(prompt) >= np.array([[0], [prompt - 3]])
    weight[1, : prompt - 3] = 0  # what padding gets is arbitrary

    def both(fn):
        def loss(*inputs):
            return (mixed := fn(*inputs) * weight).sum(), mixed

        return jax.jit(jax.grad(loss, (0, 1, 2), has_aux=True))(q, k, v)

    attend = attention.shared_prompt(jnp.array(visible), completions, impl)
    ours = both(lambda *inputs: attend(None, 0, *inputs)[0])
    chex.assert_trees_all_close(ours, both(lambda *x: dense(*x, visible, completions)), atol=1e-4)


@pytest.mark.parametrize("impl", ["xla", "pallas"])
def test_long_rows_give_the_same_on_a_mesh(impl):
    mesh = jax.sharding.Mesh(np.reshape(jax.devices(), (2, 2, 2)), ("data", "fsdp", "model"))
    with jax.set_mesh(mesh):
        test_long_rows_give_dense_attentions_values_and_gradients(impl, 8, 2, 290)


def test_memory_is_linear_in_length_forward_and_backward():
    def scratch(length, impl):
        attend = attention.shared_prompt(jnp.ones((1, 64), bool), 1, impl)
        x = jax.ShapeDtypeStruct((1, 64 + length, 2, 16), jnp.float32)
        grad = jax.grad(lambda *inputs: attend(None, 0, *inputs)[0].sum(), (0, 1, 2))
        return jax.jit(grad).lower(x, x, x).compile().memory_analysis().temp_size_in_bytes

    growth = {impl: scratch(8192, impl) / scratch(2048, impl) for impl in ("auto", "reference")}
    assert growth["auto"] < 4.5 and growth["reference"] > 12
