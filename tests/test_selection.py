"""Choosing among candidates, against brute force."""

from itertools import product

import numpy as np
import pytest
from scipy.sparse import csr_array

from napari_shape_prior.compute.detection.selection import select


def problem(seed, owners, rivals):
    """Merits, costs and owners of shuffled candidates. ``rivals`` says whose may overlap."""
    random = np.random.default_rng(seed)
    owner = random.permutation(np.repeat(np.arange(owners), random.integers(1, 4, owners)))
    merit = random.normal(1, 1, len(owner))
    cost = random.uniform(0, 2, (len(owner),) * 2) * (random.random((len(owner),) * 2) < 0.5)
    cost = np.triu(cost * rivals(owner[:, None], owner) * (owner[:, None] != owner))
    return merit, cost + cost.T, owner


def value_of(rows, merit, cost):
    return merit[rows].sum() - cost[np.ix_(rows, rows)].sum() / 2


def allowed(owner, required):
    options = [
        [*np.flatnonzero(owner == k), *([] if k < required else [None])] for k in np.unique(owner)
    ]
    return [[row for row in rows if row is not None] for rows in product(*options)]


def shortfall(merit, cost, owner, required):
    """How much less the selection is worth than the best."""
    chosen, everything = select(merit, csr_array(cost), owner, required), allowed(owner, required)
    assert chosen.tolist() in everything
    return max(value_of(rows, merit, cost) for rows in everything) - value_of(chosen, merit, cost)


@pytest.mark.parametrize("required", [0, 3, 5])
def test_the_selection_is_the_best_where_owners_compete_in_pairs(required):
    for seed in range(30):
        assert shortfall(*problem(seed, 5, lambda a, b: a // 2 == b // 2), required) < 1e-9


@pytest.mark.parametrize("required", [0, 3, 5])
def test_the_selection_is_nearly_always_the_best_where_all_compete(required):
    lost = np.array([shortfall(*problem(seed, 5, np.not_equal), required) for seed in range(60)])
    assert (lost < 1e-9).mean() >= 0.85
    assert lost.mean() < 0.1  # the best selections are worth about 4


def test_two_halves_replace_a_merged_object_that_is_worth_less_than_both():
    merit, owner = np.array([3.0, 2.0, 2.0]), np.array([0, 0, 1])
    cost = csr_array(np.array([[0, 0, 5.0], [0, 0, 0], [5.0, 0, 0]]))
    assert select(merit, cost, owner, 0).tolist() == [1, 2]


def test_a_start_gets_an_object_however_poor():
    merit, owner, cost = np.array([-3.0, -1.0, -1.0]), np.array([0, 0, 1]), csr_array((3, 3))
    assert select(merit, cost, owner, 1).tolist() == [1]
    assert select(merit, cost, owner, 0).tolist() == []
