import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl.ops import Term, aggregations, reducer

ROWS = [[1.0, 2.0, 3.0], [5.0], [-1.0, 4.0], [7.0, 7.0, 7.0, 1.0]]
GROUP = np.array([0, 0, 0, 1])
EXPECTED = {
    aggregations.token_mean: 36 / 10,
    aggregations.sequence_mean: (2 + 5 + 1.5 + 5.5) / 4,
    aggregations.prompt_mean: (14 / 6 + 22 / 4) / 2,
    aggregations.sequence_sum: 36 / 4,
    (lambda mask, group: aggregations.constant(mask, group, budget=9)): 36 / (4 * 9),
}


def reduced(rows, group, aggregation, width=4, **options):
    values = np.array([row + [np.nan] * (width - len(row)) for row in rows])
    terms = {"x": Term(jnp.array(values), ~np.isnan(values), aggregation=aggregation, **options)}
    return reducer.reduce(terms, reducer.shares(terms, group))


@pytest.mark.parametrize("aggregation", EXPECTED)
def test_each_aggregation_gives_its_formula_whatever_the_padding(aggregation):
    assert reduced(ROWS, GROUP, aggregation)[0] == pytest.approx(EXPECTED[aggregation])
    padded = reduced([*ROWS, [], []], np.array([*GROUP, 1, 2]), aggregation, width=7)
    assert padded[0] == pytest.approx(EXPECTED[aggregation])


@pytest.mark.parametrize("aggregation", EXPECTED)
def test_a_batch_with_no_tokens_gives_zero(aggregation):
    assert reduced([[], []], np.array([0, 0]), aggregation)[0] == 0


@pytest.mark.parametrize(("coefficient", "loss"), [(0.5, 1.8), (None, 0)])
def test_a_coefficient_scales_the_loss_but_not_the_log(coefficient, loss):
    total, logged = reduced(ROWS, GROUP, aggregations.token_mean, coefficient=coefficient)
    assert (total, logged["x"]) == pytest.approx((loss, 3.6))
