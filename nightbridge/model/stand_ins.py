"""Replacing the training captions in a query bank by random vectors that are spread as they are.

The bank's only use is to say how much a video suits captions in general, and text can be partly recovered from a
caption's embedding. So captions are clustered, and each cluster gives way to draws from a Gaussian around its mean.
docs/models.md has the measured cost.
"""

import hashlib

import numpy as np
import safetensors.numpy

CAPTIONS_A_CLUSTER, FEWEST_A_CLUSTER = 24, 24
OWN_SHARE = 0.7  # of a cluster's covariance; the rest is the mean covariance of all clusters
SPREAD = 1.1  # wider than the captions lie, which keeps the draws away from each of them
FEWEST_DRAWS = 1024
_ROUNDS = 4  # of k-means


def without_captions(weights: bytes) -> bytes:
    """A checkpoint with stand-ins for its query bank. The same weights give the same draws."""
    tensors = safetensors.numpy.load(weights)
    # Only who has the captions can work out the seed, and so undo the draws.
    seed = int.from_bytes(hashlib.sha256(tensors["bank"].tobytes()).digest())
    bank, offsets = stand_ins(tensors["bank"].astype(np.float32), tensors["bank_offsets"], np.random.default_rng(seed))
    return safetensors.numpy.save(tensors | {"bank": bank.astype(np.float16), "bank_offsets": offsets})


def stand_ins(captions: np.ndarray, offsets: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """From captions x width and their logarithmic weights, to draws x width and theirs."""
    clusters = _clusters(captions, rng)
    means = [captions[members].mean(0) for members in clusters]
    deviations = [captions[members] - mean for members, mean in zip(clusters, means, strict=True)]
    pooled, width = np.concatenate(deviations), captions.shape[1]
    covariance = (pooled.T @ pooled).astype(np.float64) / len(pooled)
    root = np.linalg.cholesky(covariance + 1e-6 * np.eye(width)).T.astype(np.float32)

    draws_a_caption = max(1, FEWEST_DRAWS / len(captions))
    vectors, weights = [], []
    for members, mean, own in zip(clusters, means, deviations, strict=True):
        count = int(draws_a_caption * len(members))
        near = rng.standard_normal((count, len(own)), np.float32) @ own * (OWN_SHARE / len(own)) ** 0.5
        anywhere = rng.standard_normal((count, width), np.float32) @ root * (1 - OWN_SHARE) ** 0.5
        vectors.append(mean + SPREAD * (near + anywhere))
        weights.append(np.full(count, np.logaddexp.reduce(offsets[members]) - np.log(count), np.float32))
    bank = np.concatenate(vectors)
    return bank / np.linalg.norm(bank, axis=1, keepdims=True), np.concatenate(weights)


def _clusters(captions: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """The members of each cluster, by k-means. None has fewer than FEWEST_A_CLUSTER, unless it is the only one."""
    centres = captions[rng.choice(len(captions), max(1, len(captions) // CAPTIONS_A_CLUSTER), replace=False)]
    for _ in range(_ROUNDS):
        centres = np.stack([captions[members].mean(0) for members in _nearest(captions, centres) if len(members)])
    sizes = np.array([len(members) for members in _nearest(captions, centres)])
    return _nearest(captions, centres[sizes >= min(FEWEST_A_CLUSTER, sizes.max())])


def _nearest(captions: np.ndarray, centres: np.ndarray) -> list[np.ndarray]:
    """The captions that lie nearest to each centre."""
    nearest = (captions @ centres.T - (centres**2).sum(1) / 2).argmax(1)
    return [np.flatnonzero(nearest == centre) for centre in range(len(centres))]
