import jax
import numpy as np
import pytest

from jaxrl import UserError
from jaxrl.kernels import sample

KEY = jax.random.key(0)
LOGITS = (3 * np.random.default_rng(0).normal(size=700)).astype(np.float32)
both = pytest.mark.parametrize("impl", ["reference", "xla"])


def distribution(temperature=1.0, top_k=None, top_p=None):
    p = np.exp(LOGITS.astype(float) / temperature)
    order = np.argsort(-p)
    p[order[top_k or len(p) :]] = 0
    p /= p.sum()
    p[order[np.cumsum(p[order]) - p[order] >= (top_p or 2)]] = 0
    return p / p.sum()


@both
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"temperature": 1.7},
        {"top_k": 5},
        {"top_p": 0.8},
        {"temperature": 2, "top_k": 20, "top_p": 0.7},
    ],
)
def test_draws_and_logprobs_follow_the_distribution(impl, options):
    count, p = 20_000, distribution(**options)
    drawn = sample(KEY, np.tile(LOGITS, (count, 1)), impl=impl, **options)
    np.testing.assert_allclose(drawn.logprob, np.log(p[drawn.token]), atol=1e-4)
    share = np.bincount(drawn.token, minlength=len(p)) / count
    assert (np.abs(share - p) <= 4.5 * np.sqrt(p / count) + 3 / count).all()


@both
def test_a_draw_depends_only_on_its_own_key_and_logits(impl):
    logits, keys = np.random.default_rng(1).normal(size=(8, 700)), jax.random.split(KEY, 8)
    whole = sample(keys, logits, impl=impl).token
    np.testing.assert_array_equal(
        sample(keys[5:1:-1], logits[5:1:-1], impl=impl).token, whole[5:1:-1]
    )


@both
def test_temperature_zero_is_greedy_row_by_row(impl):
    drawn = sample(KEY, np.tile(LOGITS, (40, 1)), temperature=np.repeat([0, 5.0], 20), impl=impl)
    assert set(drawn.token[:20].tolist()) == {LOGITS.argmax()}
    assert not drawn.logprob[:20].any()
    assert len(set(drawn.token[20:].tolist())) > 10


@both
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
