import numpy as np
from sklearn.datasets import load_digits
from sklearn.dummy import DummyClassifier

from examples.image_patches import CODES, PLACES, Patches, bits, sample, tuned

DIGITS = load_digits()


def test_a_patchs_key_holds_its_earlier_neighbours_and_nothing_later():
    patches, place = Patches(DIGITS.images[:50]), 6
    tokens = np.eye(PLACES + 1, PLACES, dtype=int)
    *changed, unchanged = patches.keys(tokens, np.zeros(len(tokens), int), place)
    assert np.flatnonzero((changed != unchanged).any(axis=1)).tolist() == list(range(place))


def test_retrieval_teaches_a_model_that_knows_only_how_common_each_patch_is():
    images, digits = DIGITS.images / 16, DIGITS.target
    patches = Patches(images[:100])
    train, validation, (keys, tokens) = (
        patches.steps(images[rows], digits[rows]) for rows in np.split(np.arange(140), [100, 120])
    )
    model = DummyClassifier().fit(*train)
    (mixer, weight), own = tuned(model, train, validation), model.predict_proba(keys)
    assert own.shape[1] == CODES
    assert bits(mixer.mix(own, keys, weight), tokens).mean() < bits(own, tokens).mean() - 1
    [zero] = sample(patches, model, mixer, 0.99, np.array([0]))
    assert zero[3:5, 3:5].mean() < zero[3:5, 1:3].mean()
