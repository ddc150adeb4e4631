from math import log

import numpy as np
import pytest

from afterword import InputError, Mixer
from afterword.retrieval.decoding.mixer import COPIED

EVEN = [[0.25] * 4]


def test_the_nearest_keys_vote_by_a_softmax_of_their_distances():
    mixer = Mixer([[0], [1], [9]], [0, 1, 2], neighbours=2, temperature=1 / log(3))
    assert mixer.mix(EVEN, [[0]], 0.4)[0] == pytest.approx([0.15 + 0.3, 0.15 + 0.1, 0.15, 0.15])
    assert mixer.mix(EVEN, [[0]], 0)[0] == pytest.approx(EVEN[0])


def test_a_vote_for_a_copy_goes_to_the_inputs_tokens_by_their_probabilities():
    mixed = Mixer([[0]], [COPIED]).mix([[0.6, 0.3, 0.1, 0]], [[0]], 0.5, copyable=[1, 2])
    assert mixed[0] == pytest.approx([0.3, 0.15 + 0.375, 0.05 + 0.125, 0])


def test_a_forbidden_token_gets_no_vote():
    assert Mixer([[0]], [2]).mix([[0.8, 0.2, 0]], [[0]], 0.9)[0] == pytest.approx([0.8, 0.2, 0])


@pytest.mark.parametrize(
    "call",
    [
        lambda: Mixer(np.zeros((0, 2)), []),
        lambda: Mixer([[0], [1]], [0]),
        lambda: Mixer([[0]], [-2]),
        lambda: Mixer([[0]], [0], temperature=0),
        lambda: Mixer([[0]], [4]).mix(EVEN, [[0]], 0.5),
        lambda: Mixer([[0]], [0]).mix(EVEN, [[0, 0]], 0.5),
        lambda: Mixer([[0]], [0]).mix(EVEN, [[0]], 1.5),
    ],
)
def test_arguments_that_do_not_fit_are_refused(call):
    with pytest.raises(InputError):
        call()
