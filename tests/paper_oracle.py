"""NeRF and mip-NeRF for one ray, in float64 NumPy, by the papers' definitions.

Frustum moments are integrated numerically, and the network is run with nothing folded.
"""

import itertools

import numpy as np
from scipy.special import expit


def network(module, position, direction):
    def dense(layer, values):
        return values @ layer.weight.detach().double().numpy().T + layer.bias.detach().numpy()

    hidden = position
    for index, layer in enumerate(module.trunk, start=1):
        hidden = dense(layer, hidden).clip(0)
        if index == 5:
            hidden = np.hstack([hidden, position])
    view = np.hstack([dense(module.bottleneck, hidden), np.tile(direction, (len(hidden), 1))])
    return dense(module.density, hidden)[:, 0], dense(
        module.colour, dense(module.view, view).clip(0)
    )


def waves(values, degrees, variances=0.0):
    return np.hstack(
        [
            wave(2.0**degree * values) * np.exp(-(4.0**degree) * variances / 2)
            for wave in (np.sin, np.cos)
            for degree in range(degrees)
        ]
    )


def view_of(direction):
    unit = direction / np.linalg.norm(direction)
    return np.hstack([unit, waves(unit, 4)])


def weights_of(density, lengths):
    light, weights = 1.0, []
    for thickness in density * lengths:
        weights.append(light * (1 - np.exp(-thickness)))
        light *= np.exp(-thickness)
    return np.array(weights)


def draw(edges, masses, count):
    return np.interp(np.linspace(0, 1, count), np.r_[0, masses.cumsum()] / masses.sum(), edges)


def nerf(networks, origin, direction):
    """Premultiplied RGBA."""
    t = np.linspace(2, 6, 64)
    for module in networks:
        points = origin + t[:, None] * direction
        density, colour = network(
            module, np.hstack([points, waves(points, 10)]), view_of(direction)
        )
        weights = weights_of(density.clip(0), np.r_[np.diff(t), 1e10] * np.linalg.norm(direction))
        pixel = np.r_[weights @ expit(colour), weights.sum()]
        t = np.sort(np.r_[t, draw((t[1:] + t[:-1]) / 2, weights[1:-1] + 1e-5, 128)])
    return pixel


def gaussian(origin, direction, radius, start, end):
    nodes, mass = np.polynomial.legendre.leggauss(4)
    t = start + (end - start) * (nodes + 1) / 2
    mass = mass * t**2 / (mass @ t**2)
    mean = mass @ t
    axis = np.outer(direction, direction)
    across = np.eye(3) - axis / (direction @ direction)
    covariance = mass @ (t - mean) ** 2 * axis + mass @ (radius * t) ** 2 / 4 * across
    return origin + mean * direction, np.diag(covariance)


def mipnerf(module, origin, direction, radius):
    edges = np.linspace(2, 6, 129)
    for _ in range(2):
        slices = [gaussian(origin, direction, radius, *ends) for ends in itertools.pairwise(edges)]
        means, variances = map(np.array, zip(*slices, strict=True))
        density, colour = network(module, waves(means, 16, variances), view_of(direction))
        weights = weights_of(
            np.logaddexp(0, density - 1), np.diff(edges) * np.linalg.norm(direction)
        )
        pixel = np.r_[weights @ (1.002 * expit(colour) - 0.001), weights.sum()]
        w = np.r_[weights[0], weights, weights[-1]]
        blurred = [(max(w[k - 1], w[k]) + max(w[k], w[k + 1])) / 2 for k in range(1, 129)]
        edges = draw(edges, np.add(blurred, 0.01), 129)
    return pixel
