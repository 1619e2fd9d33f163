import interpreter
import jax
import numpy as np
import pytest
import scipy.stats

from jaxrl import UserError
from jaxrl.kernels import sample

KEY = jax.random.key(0)
LOGITS = (3 * np.random.default_rng(0).normal(size=700)).astype(np.float32)
every = pytest.mark.parametrize("impl", ["reference", "xla", "pallas"])


def few(*weights):
    """Spread over both blocks of 300 words, with all others forbidden."""
    logits = np.full(300, -np.inf, np.float32)
    logits[np.linspace(0, 299, len(weights)).astype(int)] = np.log(weights)
    return logits


def distribution(logits, temperature=1.0, top_k=None, top_p=None):
    p = np.exp(logits.astype(float) / temperature)
    p[(p > p[:, None]).sum(axis=1) >= (top_k or len(p))] = 0
    p /= p.sum()
    p[((p > p[:, None]) * p).sum(axis=1) >= (top_p or 2)] = 0
    return p / p.sum()


# The next test holds Pallas to XLA's very draws, and interpreting this many is slow.
@pytest.mark.parametrize(
    "impl", ["reference", "xla", pytest.param("pallas", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize(
    ("logits", "options", "kept"),
    [
        (LOGITS, {}, 700),
        (LOGITS, {"temperature": 2, "top_k": 20, "top_p": 0.7}, 11),
        (few(5, 2, 2, 2, 1), {"top_k": 2}, 4),  # ties at the cut stay
        (few(5, 2, 2, 2, 1), {"top_p": 0.5}, 4),
        (few(1, 1, 1), {"top_k": 10, "top_p": 1.0}, 3),
        (few(6, 3, 1), {"top_p": 0.61}, 2),
        (few(3, 1, 3), {"top_p": 1e-9}, 2),
        (few(0.5, 0.3, 0.2) - 40, {"top_p": 1 - 1e-7}, 3),
    ],
)
def test_draws_pass_a_chi_square_test(impl, logits, options, kept):
    count, p = 3000, distribution(logits, **options)
    assert (p > 0).sum() == kept
    drawn = sample(KEY, np.tile(logits, (count, 1)), impl=impl, **options)
    np.testing.assert_allclose(drawn.logprob, np.log(p[drawn.token]), atol=1e-4)
    # Tokens too rare to be counted alone join the rarest one that is not.
    cell = np.where(p * count >= 5, np.arange(len(p)), np.where(p * count >= 5, p, 1).argmin())
    seen, expected = np.bincount(cell[drawn.token], minlength=len(p)), np.bincount(cell, p, len(p))
    assert scipy.stats.chisquare(seen[expected > 0], count * expected[expected > 0]).pvalue > 1e-3


@pytest.mark.parametrize("seed", range(4))
def test_pallas_draws_what_xla_draws_under_the_tpu_interpreter(seed):
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, 3, rng.integers([2, 30], [9, 1500])).round(1)  # rounded, for ties
    logits[:, ::3] = -np.inf
    options = {"top_k": [None, 7][seed % 2], "top_p": [None, 0.8][seed // 2]}
    options["temperature"] = np.linspace(0, 2, len(logits))
    with interpreter.checked(seed) as finish:
        drawn = finish(sample(KEY, logits, impl="pallas", **options))
    np.testing.assert_array_equal(drawn.token, sample(KEY, logits, impl="xla", **options).token)
    expected = [
        np.log(distribution(row, **options | {"temperature": warmth})[token]) if warmth else 0
        for row, warmth, token in zip(logits, options["temperature"], drawn.token, strict=True)
    ]
    np.testing.assert_allclose(drawn.logprob, expected, atol=1e-4)


@pytest.mark.parametrize("impl", ["xla", "pallas"])
@pytest.mark.parametrize("rows", [6, 16])
def test_the_mesh_changes_no_draw(impl, rows):
    mesh = jax.sharding.Mesh(np.reshape(jax.devices(), (2, 4)), ("data", "model"))
    logits = np.random.default_rng(0).normal(size=(rows, 700))
    split = jax.device_put(logits, jax.NamedSharding(mesh, jax.P("data", "model")))
    tokens, logprobs = zip(
        *(sample(KEY, x, top_p=0.9, impl=impl) for x in (split, logits)), strict=True
    )
    np.testing.assert_array_equal(*tokens)
    np.testing.assert_allclose(*logprobs, rtol=1e-6)


@every
def test_a_draw_depends_only_on_its_own_key_and_logits(impl):
    logits, keys = np.random.default_rng(1).normal(size=(8, 700)), jax.random.split(KEY, 8)
    whole = sample(keys, logits, impl=impl).token
    np.testing.assert_array_equal(
        sample(keys[5:1:-1], logits[5:1:-1], impl=impl).token, whole[5:1:-1]
    )


@every
def test_temperature_zero_is_greedy_row_by_row(impl):
    drawn = sample(KEY, np.tile(LOGITS, (40, 1)), temperature=np.repeat([0, 5.0], 20), impl=impl)
    assert set(drawn.token[:20].tolist()) == {LOGITS.argmax()}
    assert not drawn.logprob[:20].any()
    assert len(set(drawn.token[20:].tolist())) > 10


@every
def test_forbidden_tokens_are_never_drawn(impl):
    logits = np.full((200, 700), -np.inf)
    logits[:, [3, 699]] = 0
    drawn = sample(KEY, logits, top_k=10, top_p=0.99, impl=impl)
    assert set(drawn.token.tolist()) == {3, 699}
    np.testing.assert_allclose(drawn.logprob, np.log(0.5), rtol=1e-6)


@pytest.mark.parametrize("options", [{"top_k": 0}, {"top_p": 0.0}, {"top_p": 1.5}])
def test_impossible_cutoffs_are_refused(options):
    with pytest.raises(UserError, match=next(iter(options))):
        sample(KEY, LOGITS[None], **options)
