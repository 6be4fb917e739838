"""Data of one padded size, so that the tests of learnt bases share what is compiled."""

import numpy as np


def truth(x):
    return np.sin(6 * x[:, 0]) * (1 + x[:, 1])


def draw(seed, rows=240, noise=0.2, function=truth):
    generator = np.random.default_rng(seed)
    x = generator.uniform(size=(rows, 2))
    return x, function(x) + generator.normal(0, noise, rows)


def error(model, x, function=truth):
    return np.sqrt(np.mean((model.predict(x) - function(x)) ** 2))


TARGETS = np.random.default_rng(99).uniform(0.1, 0.9, (40, 2))
