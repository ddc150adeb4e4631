"""AR-RAG's distribution merging at small scale: `afterword.Mixer` on patches of scikit-learn's 8 by 8 digits.

`python examples/image_patches.py [samples.png]`. The digits are by E. Alpaydin and C. Kaynak, from the UCI repository.
"""

import sys
from itertools import product

import numpy as np
from matplotlib.figure import Figure
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier

from afterword import Mixer

SIDE, CODES, HOPS = 4, 32, 2
PLACES = SIDE * SIDE


class Patches:
    """An image is 16 tokens, row by row: the nearest codebook vector to each patch of 2 by 2 pixels."""

    def __init__(self, images: np.ndarray) -> None:
        self._codebook = KMeans(CODES, random_state=0).fit(self._cut(images))

    def tokens(self, images: np.ndarray) -> np.ndarray:
        return self._codebook.predict(self._cut(images)).reshape(-1, PLACES)

    def images(self, tokens: np.ndarray) -> np.ndarray:
        patches = self._codebook.cluster_centers_[tokens].reshape(-1, SIDE, SIDE, 2, 2)
        return patches.swapaxes(2, 3).reshape(-1, 2 * SIDE, 2 * SIDE)

    def keys(self, tokens: np.ndarray, digits: np.ndarray, place: int) -> np.ndarray:
        """The codebook vectors of the neighbours that come before `place`, with that place and the digit to draw."""
        grid = self._codebook.cluster_centers_[tokens].reshape(-1, SIDE, SIDE, 4)
        padded = np.pad(grid, [(0, 0), (HOPS, HOPS), (HOPS, HOPS), (0, 0)])
        windows = sliding_window_view(padded, (2 * HOPS + 1,) * 2, axis=(1, 2))[:, place // SIDE, place % SIDE]
        around = windows.reshape(len(tokens), 4, -1)
        causal = around[..., : around.shape[-1] // 2].reshape(len(tokens), -1)
        return np.hstack([causal, np.eye(PLACES)[[place] * len(tokens)], np.eye(10)[digits]])

    def steps(self, images: np.ndarray, digits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Every patch's key and token, place by place."""
        tokens = self.tokens(images)
        return np.vstack([self.keys(tokens, digits, place) for place in range(PLACES)]), tokens.T.ravel()

    @staticmethod
    def _cut(images: np.ndarray) -> np.ndarray:
        return images.reshape(-1, SIDE, 2, SIDE, 2).swapaxes(2, 3).reshape(-1, 4)


def bits(probabilities: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    """For each image, the mean over its patches."""
    return -np.log2(probabilities[np.arange(len(tokens)), tokens]).reshape(PLACES, -1).mean(axis=0)


def tuned(model, train, validation) -> tuple[Mixer, float]:
    keys, tokens = validation
    own, mixers = model.predict_proba(keys), [Mixer(*train, neighbours=32, temperature=t) for t in (0.15, 0.3, 0.6)]
    choices = product(mixers, (0, 0.2, 0.4, 0.6, 0.8))
    return min(choices, key=lambda choice: bits(choice[0].mix(own, keys, choice[1]), tokens).mean())


def sample(patches: Patches, model, mixer: Mixer, weight: float, digits: np.ndarray) -> np.ndarray:
    tokens, chance = np.zeros((len(digits), PLACES), int), np.random.default_rng(0)
    for place in range(PLACES):
        keys = patches.keys(tokens, digits, place)
        probabilities = mixer.mix(model.predict_proba(keys), keys, weight)
        tokens[:, place] = (probabilities.cumsum(axis=1)[:, :-1] < chance.random((len(digits), 1))).sum(axis=1)
    return patches.images(tokens)


def draw(samples: dict[str, np.ndarray], path: str) -> None:
    figure = Figure(figsize=(8, 3), layout="constrained")
    for axes, (title, images) in zip(figure.subplots(2, 2).flat, samples.items(), strict=True):
        framed = np.pad(images, [(0, 0), (1, 1), (1, 1)]).reshape(-1, 10, 10, 10)
        axes.imshow(np.block([list(row) for row in framed]), cmap="gray_r", interpolation="nearest")
        axes.set_title(title, fontsize=10)
        axes.set_axis_off()
    figure.savefig(path, dpi=90)


def main(path: str = "samples.png") -> None:
    data = load_digits()
    parts = np.split(np.random.default_rng(0).permutation(len(data.target)), [1200, 1450])
    patches, samples = Patches(data.images[parts[0]] / 16), {}
    train, validation, (keys, tokens) = (patches.steps(data.images[rows] / 16, data.target[rows]) for rows in parts)
    models = {
        "linear model": LogisticRegression(tol=1e-3, max_iter=500),
        "small network": MLPClassifier((128,), learning_rate_init=3e-3, early_stopping=True, random_state=0),
    }
    print(f"bits a patch on {len(parts[2])} held-out images")
    for name, model in models.items():
        mixer, weight = tuned(model.fit(*train), train, validation)
        own = model.predict_proba(keys)
        alone, mixed = bits(own, tokens), bits(mixer.mix(own, keys, weight), tokens)
        error = 1.96 * np.std(alone - mixed, ddof=1) / np.sqrt(len(alone))
        saved = f"{np.mean(alone - mixed):.3f} ± {error:.3f} saved"
        print(f"{name}: {alone.mean():.3f} alone, {mixed.mean():.3f} with retrieval at weight {weight}; {saved}")
        for title, share in ((name, 0), (f"{name}, with retrieval", weight)):
            samples[title] = sample(patches, model, mixer, share, np.tile(np.arange(10), 3))
    draw(samples, path)


if __name__ == "__main__":
    main(*sys.argv[1:])
