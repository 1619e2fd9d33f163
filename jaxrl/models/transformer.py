"""The decoder-only transformer of the Llama and Qwen families."""

import dataclasses
from typing import Any

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl import sharding
from jaxrl.models import attention, placement, rope
from jaxrl.models.adapters import Linear, Params, turned


@dataclasses.dataclass(frozen=True, kw_only=True)
class Transformer:
    """A `Network`. Each parameter under `layers` is stacked along a leading layer axis.

    `small` unrolls the layers, which is quicker for a tiny one.
    """

    vocab_size: int
    width: int
    layers: int
    heads: int
    kv_heads: int
    head_dim: int
    mlp_width: int
    tied: bool = True
    norm_epsilon: float = 1e-6
    rope_theta: float = 10_000.0
    rope_scaling: rope.Llama3Scaling | None = None
    qkv_bias: bool = False
    output_bias: bool = False
    mlp_bias: bool = False
    qk_norm: bool = False
    small: bool = False

    def init(self, key: jax.Array) -> Params:
        embed_key, head_key, layers_key = jax.random.split(key, 3)
        x, visible = jnp.zeros((1, 1, self.width)), jnp.ones((1, 1), bool)
        inputs = (x, None, jnp.array(0), self._rotation(visible), attention.causal(visible))
        layer_keys = jax.random.split(layers_key, self.layers)
        shape = self.vocab_size, self.width
        params = {
            "embedding": 0.02 * jax.random.normal(embed_key, shape),
            "layers": jax.vmap(lambda k: _Layer(self).init(k, *inputs)["params"])(layer_keys),
            "norm": {"scale": jnp.ones(self.width)},
        }
        head = jax.random.normal(head_key, shape) * self.width**-0.5
        return params if self.tied else params | {"head": head}

    def apply(
        self,
        variables: Params,
        tokens: jax.Array,
        positions: jax.Array,
        attend: attention.Attend,
        cache: Any = None,
        *,
        remat: bool = False,
    ) -> tuple[jax.Array, Any]:
        chex.assert_rank(tokens, 2)
        chex.assert_equal_shape([tokens, positions])
        x = _embed(_table(variables["params"], "embedding"), tokens)
        x, cache = self.through(variables, x, positions, attend, cache, remat=remat)
        return self.normed(variables, x), cache

    def through(
        self,
        variables: Params,
        stream: jax.Array,
        positions: jax.Array,
        attend: attention.Attend,
        cache: Any = None,
        *,
        layers: slice = slice(None),
        remat: bool = False,
    ) -> tuple[jax.Array, Any]:
        """Passes the residual stream `[row, token, width]` through some of the layers."""
        chex.assert_shape(stream, (*positions.shape, self.width))
        rotation = self._rotation(positions)

        # The cache rides in the carry: as a scanned input it would be copied for every token.
        def layer(carry: tuple[jax.Array, Any], own: tuple[jax.Array, Params]) -> tuple[Any, None]:
            weights = placement.gathered(own[1])
            x, cache = _Layer(self).apply(weights, *carry, own[0], rotation, attend)
            return (_between_layers(x), cache), None

        carry = _between_layers(stream), cache
        if isinstance(every := variables["params"]["layers"], list):
            once = jax.jit(layer)  # so that it is traced once
            for index, own in list(enumerate(every))[layers]:
                carry, _ = once(carry, (index, {"params": own}))
            return carry
        stacked = {collection: tree["layers"] for collection, tree in variables.items()}
        return jax.lax.scan(
            jax.checkpoint(layer, prevent_cse=False) if remat else layer,
            carry,
            jax.tree.map(lambda stack: stack[layers], (jnp.arange(self.layers), stacked)),
            unroll=self.small,
        )[0]

    def normed(self, variables: Params, stream: jax.Array) -> jax.Array:
        """The last layer's stream, as the head reads it."""
        own = {"params": variables["params"]["norm"]}
        return jnp.asarray(nn.RMSNorm(self.norm_epsilon).apply(own, stream))

    def head(self, variables: Params) -> jax.Array:
        return _table(variables["params"], "embedding" if self.tied else "head")

    def first_layers(self, variables: Params, count: int) -> tuple["Transformer", Params]:
        """The network that ends after `count` layers, with the same final norm."""
        own = {
            name: tree | {"layers": jax.tree.map(lambda w: w[:count], tree["layers"])}
            for name, tree in variables.items()
        }
        return dataclasses.replace(self, layers=count), own

    def _rotation(self, positions: jax.Array) -> tuple[jax.Array, jax.Array]:
        return rope.rotation(positions, self.head_dim, self.rope_theta, self.rope_scaling)


def apart(layers: Params) -> list[Params]:
    """A copy of `params["layers"]` that can stand in its place, and decodes faster on a CPU.

    There a scan copies each layer out of its stack for every token.
    """
    return [_turned_layer(layers, index) for index in range(len(jax.tree.leaves(layers)[0]))]


@jax.jit
def _turned_layer(layers: Params, index: Any) -> Params:
    return turned(jax.tree.map(lambda stack: stack[index], layers))


def _table(params: Params, name: str) -> jax.Array:
    return placement.gathered({name: params[name]})[name]


def _embed(table: jax.Array, tokens: jax.Array) -> jax.Array:
    """Whole rows first, so that each device looks up its own words and the results are summed."""
    return sharding.constrain(table[sharding.constrain(tokens, sharding.BATCH)], sharding.BATCH)


def _between_layers(x: jax.Array) -> jax.Array:
    """Split by width too, since the backward pass keeps one of these for every layer."""
    return sharding.constrain(x, sharding.BATCH, sharding.WHOLE, sharding.MODEL)


class _Layer(nn.Module):
    """Submodules are named as in Hugging Face checkpoints, which is how LoRA users know them."""

    net: Transformer

    @nn.compact
    def __call__(
        self,
        x: jax.Array,
        cache: Any,
        index: jax.Array,
        rotation: tuple[jax.Array, jax.Array],
        attend: attention.Attend,
    ) -> tuple[jax.Array, Any]:
        net = self.net

        def norm(name: str, x: jax.Array) -> jax.Array:
            return nn.RMSNorm(net.norm_epsilon, name=name)(x)

        def project(name: str, heads: int, x: jax.Array) -> jax.Array:
            y = Linear(heads * net.head_dim, net.qkv_bias, name=name)(x)
            return y.reshape(*x.shape[:2], heads, net.head_dim)

        h = norm("input_layernorm", x)
        q = project("q_proj", net.heads, h)
        k = project("k_proj", net.kv_heads, h)
        v = project("v_proj", net.kv_heads, h)
        if net.qk_norm:
            q, k = norm("q_norm", q), norm("k_norm", k)
        mixed, cache = attend(cache, index, rope.rotate(q, *rotation), rope.rotate(k, *rotation), v)
        x += Linear(net.width, net.output_bias, name="o_proj")(mixed.reshape(*x.shape[:2], -1))

        h = norm("post_attention_layernorm", x)
        gate = Linear(net.mlp_width, net.mlp_bias, name="gate_proj")(h)
        up = Linear(net.mlp_width, net.mlp_bias, name="up_proj")(h)
        return x + Linear(net.width, net.mlp_bias, name="down_proj")(nn.silu(gate) * up), cache
