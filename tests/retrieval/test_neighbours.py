import numpy as np
import pytest

from afterword.retrieval import neighbours
from afterword.retrieval.encoder import normalise
from afterword.retrieval.neighbours import Survey, find_neighbours


def topics(size):
    random = np.random.default_rng(0)
    return normalise(random.normal(size=(40, 16))[random.integers(40, size=size)] + random.normal(0, 0.3, (size, 16)))


@pytest.mark.parametrize("share", [1, 0.8, 0.1])
def test_a_survey_gives_any_of_its_steps_the_neighbours_that_a_search_would(share):
    random, vectors = np.random.default_rng(1), topics(600)
    partitions = np.repeat([0, 1, 2], [579, 20, 1])
    rows = random.permutation(600)[:500]
    finer = 2 * partitions[rows] + (random.random(500) < 0.05)
    masks = {"among": random.random(500) < share, "of": random.random(500) < 0.9}
    read = Survey.of(vectors, partitions).take(rows).neighbours(vectors[rows], finer, **masks)
    searched = find_neighbours(vectors[rows], finer, **masks)
    np.testing.assert_allclose(read.similarity, searched.similarity, atol=1e-6)
    assert (read.rows == searched.rows).mean() > 0.999


def test_the_neighbours_in_a_burst_of_one_query_are_its_first_steps():
    vectors, partitions = normalise(np.ones((100, 4))), np.zeros(100, dtype=int)
    near = Survey.of(vectors, partitions).neighbours(vectors, partitions)
    assert set(near.rows[5]) == set(range(33)) - {5}
    assert near.rows[99].max() <= 32


def test_a_large_log_gets_nearly_all_its_nearest_steps(monkeypatch):
    monkeypatch.setattr(neighbours, "_EXACT_UP_TO", 1000)
    monkeypatch.setattr(neighbours, "_LIST_SIZE", 50)
    monkeypatch.setattr(neighbours, "_MOST_SCORES", 10_000)
    vectors = topics(2000)
    near = find_neighbours(vectors, np.zeros(2000, dtype=int), 8)
    cosines = vectors @ vectors.T
    np.testing.assert_allclose(near.similarity, np.take_along_axis(cosines, near.rows, axis=1), atol=1e-5)
    assert (near.similarity >= np.sort(cosines, axis=1)[:, -9, None] - 1e-5).mean() > 0.99
