"""Train the adapter, so that a query's nearest examples are the ones whose answers suit it."""

from collections.abc import Callable

import numpy as np

from afterword.retrieval.adapter import Adapter
from afterword.retrieval.encoder import Vectors
from afterword.tasks.learn.dataset.answers import NONE
from afterword.tasks.learn.dataset.embedded import EmbeddedSteps

_HIDDEN = 512
_BATCH = 1024
_EPOCHS = 30
_MIN_STEPS, _MAX_STEPS = 60, 400
_TEMPERATURE = 0.05
_RATE = 3e-3
_DROPOUT = 0.1


def train_adapter(
    data: EmbeddedSteps, quality: Vectors, worth: Callable[[Vectors], Vectors], *, seed: int = 0
) -> Adapter:
    """Within each batch, raise the expected utility of an example drawn by softmax over its score.

    A step counts by its `quality`, both as a query and as an example, so that wrong answers teach little.
    `worth` turns the agreement of two answers into the utility that measurement gives it.
    """
    import torch
    from torch.nn import functional

    rows = np.flatnonzero(data.good != NONE)
    random, generator = np.random.default_rng(seed), torch.Generator().manual_seed(seed)
    width = data.vectors.shape[1]
    down = torch.randn(width, _HIDDEN, generator=generator).mul_(0.05).requires_grad_()
    up = torch.zeros(_HIDDEN, width, requires_grad=True)
    steps = int(np.clip(_EPOCHS * len(rows) / _BATCH, _MIN_STEPS, _MAX_STEPS))
    optimizer = torch.optim.AdamW([down, up], lr=_RATE, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        batch = random.choice(rows, min(_BATCH, len(rows)), replace=False)
        weights = torch.from_numpy(quality[batch]).clamp(min=1e-4)
        comparable = data.partitions[batch, None] == data.partitions[batch]
        np.fill_diagonal(comparable, False)
        answers, own = np.unique(data.good[batch], return_inverse=True)
        utility = torch.from_numpy(worth(data.answers.table(answers, answers)).take(own, axis=1).take(own, axis=0))
        vectors = torch.from_numpy(data.vectors[batch])
        vectors = functional.normalize(vectors * (torch.rand(vectors.shape, generator=generator) > _DROPOUT))
        adapted = functional.normalize(vectors + (vectors @ down).relu() @ up)
        scores = (adapted @ adapted.T / _TEMPERATURE + weights.log()).masked_fill(torch.from_numpy(~comparable), -1e4)
        expected = (scores.softmax(dim=1) * utility).sum(dim=1)
        loss = -(weights * (expected + 0.02).log()).sum() / weights.sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return Adapter(down.detach().numpy(), up.detach().numpy())
