"""Replacing the training captions in a query bank by vectors that do their job but are none of them.

The bank's only use is to say how much a video suits captions in general, and text can be partly recovered from a
caption's embedding. So captions are clustered, each cluster gives way to draws from a Gaussian around its mean, and
the draws are nudged until they give videos the same bias as the captions did. docs/models.md has the measured cost.
It is in NumPy, since `export` need not wait for torch.
"""

import hashlib
from typing import NamedTuple

import numpy as np
import safetensors.numpy
from threadpoolctl import threadpool_limits

VIDEOS = "bank_videos"  # in a checkpoint: some training videos' vectors. No exported model holds them

CAPTIONS_A_CLUSTER, FEWEST_A_CLUSTER = 24, 24
OWN_SHARE = 0.7  # of a cluster's covariance; the rest is the mean covariance of all clusters
SPREAD = 1.1  # wider than the captions lie, which keeps the draws away from each of them
FEWEST_DRAWS, MOST_DRAWS = 256, 2048
_ROUNDS = 4  # of k-means
_STEPS, _BATCH, _BATCHES = 500, 256, 64  # of Adam; each batch comes round several times
_MOST_DRAWS_TIMES_STEPS = 1024 * _STEPS  # many draws are near enough from the start
_VECTOR_RATE, _OFFSET_RATE = 0.02, 0.05


class Bank(NamedTuple):
    """Captions or their stand-ins."""

    vectors: np.ndarray  # rows x width
    offsets: np.ndarray  # each one's logarithmic weight

    def softmax(self, videos: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """videos x rows: each row's share in a video's bias. And for each video, the logarithm of their sum."""
        logits = videos @ self.vectors.T
        logits += self.offsets
        peaks = logits.max(1, keepdims=True)
        logits -= peaks
        shares = np.exp(np.maximum(logits, -60, out=logits), out=logits)
        totals = shares.sum(1, keepdims=True)
        shares /= totals
        return shares, (peaks + np.log(totals))[:, 0]


@threadpool_limits.wrap(limits=1, user_api="blas")  # on a busy machine, threads would mostly wait for each other
def without_captions(weights: bytes, beta: float) -> bytes:
    """A checkpoint with stand-ins for its query bank. The same weights give the same draws."""
    tensors = safetensors.numpy.load(weights)
    # Only who has the captions can work out the seed, and so undo the draws.
    rng = np.random.default_rng(int.from_bytes(hashlib.sha256(tensors["bank"].tobytes()).digest()))
    captions = Bank(tensors["bank"].astype(np.float32), tensors["bank_offsets"])
    if VIDEOS in tensors:
        draws = drawn_like(captions, min(max(len(captions.vectors), FEWEST_DRAWS), MOST_DRAWS), rng)
        bank = fitted(draws, captions, beta * tensors.pop(VIDEOS).astype(np.float32), rng)
    else:  # moments, or a checkpoint from before 0.3.0. Unfitted draws must be many
        bank = drawn_like(captions, max(len(captions.vectors), MOST_DRAWS), rng)
    return safetensors.numpy.save(tensors | {"bank": bank.vectors.astype(np.float16), "bank_offsets": bank.offsets})


def fitted(draws: Bank, captions: Bank, videos: np.ndarray, rng: np.random.Generator) -> Bank:
    """The draws after least squares on the bias. `videos` is videos x width, already multiplied by the bank's beta.

    It is fitted on many blends of the videos, so that it holds for videos that it has not seen.
    """
    mean = videos.mean(0)
    videos = videos - mean
    wanted, bank = (Bank(each.vectors.copy(), each.offsets + each.vectors @ mean) for each in (captions, draws))
    length = max(float(np.linalg.norm(videos, axis=1).mean()), 1.0)
    vectors, offsets = _Adam(bank.vectors, _VECTOR_RATE / length), _Adam(bank.offsets, _OFFSET_RATE)
    batches = [_blends(videos, rng) for _ in range(_BATCHES)]
    targets = [wanted.softmax(blends)[1] for blends in batches]
    steps = min(_STEPS, _MOST_DRAWS_TIMES_STEPS // len(bank.vectors))
    for step in range(steps):
        blends = batches[step % _BATCHES]
        shares, found = bank.softmax(blends)
        errors = found - targets[step % _BATCHES]
        errors -= errors.mean()  # a bias that all videos share changes no ranking
        vectors.step(shares.T @ (errors[:, None] * blends), 1 - step / steps)
        offsets.step(errors @ shares, 1 - step / steps)
    return Bank(bank.vectors, bank.offsets - bank.vectors @ mean)


def _blends(videos: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A batch: each is one of the centred videos, blended with a random share of noise that is spread as they are."""
    noise_share = rng.random((_BATCH, 1), np.float32)
    noise = rng.standard_normal((_BATCH, len(videos)), np.float32) @ videos / len(videos) ** 0.5
    return np.sqrt(1 - noise_share) * videos[rng.integers(len(videos), size=_BATCH)] + np.sqrt(noise_share) * noise


class _Adam:
    """Moves an array in place. Each of its rows has one step size."""

    def __init__(self, values: np.ndarray, rate: float) -> None:
        self._values, self._rate = values.reshape(len(values), -1), rate
        self._mean, self._square = np.zeros_like(self._values), np.zeros_like(self._values[:, :1])
        self._count = 0

    def step(self, gradient: np.ndarray, share_of_rate: float) -> None:
        gradient = gradient.reshape(self._values.shape)
        self._count += 1
        self._mean *= 0.9
        self._mean += gradient
        self._square = 0.99 * self._square + 0.01 * np.square(gradient).mean(1, keepdims=True)
        size = np.sqrt(self._square / (1 - 0.99**self._count)) + 1e-12
        self._values -= 0.1 * self._rate * share_of_rate / size * self._mean


def drawn_like(bank: Bank, draws: int, rng: np.random.Generator) -> Bank:
    """About so many random unit vectors that are spread, and weighted, as the bank's captions are."""
    captions, offsets = bank
    clusters = _clusters(captions, rng)
    means = [captions[members].mean(0) for members in clusters]
    deviations = [captions[members] - mean for members, mean in zip(clusters, means, strict=True)]
    pooled, width = np.concatenate(deviations), captions.shape[1]
    covariance = (pooled.T @ pooled).astype(np.float64) / len(pooled)
    root = np.linalg.cholesky(covariance + 1e-6 * np.eye(width)).T.astype(np.float32)

    vectors, weights = [], []
    for members, mean, own in zip(clusters, means, deviations, strict=True):
        count = max(1, draws * len(members) // len(captions))
        near = rng.standard_normal((count, len(own)), np.float32) @ own * (OWN_SHARE / len(own)) ** 0.5
        anywhere = rng.standard_normal((count, width), np.float32) @ root * (1 - OWN_SHARE) ** 0.5
        vectors.append(mean + SPREAD * (near + anywhere))
        weights.append(np.full(count, np.logaddexp.reduce(offsets[members]) - np.log(count), np.float32))
    drawn = np.concatenate(vectors)
    return Bank(drawn / np.linalg.norm(drawn, axis=1, keepdims=True), np.concatenate(weights))


def _clusters(captions: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """The members of each cluster, by k-means. None has fewer than FEWEST_A_CLUSTER, unless it is the only one."""
    centres = captions[rng.choice(len(captions), max(1, len(captions) // CAPTIONS_A_CLUSTER), replace=False)]
    for _ in range(_ROUNDS):
        centres = np.stack([captions[members].mean(0) for members in _nearest(captions, centres) if len(members)])
    sizes = np.array([len(members) for members in _nearest(captions, centres)])
    return _nearest(captions, centres[sizes >= min(FEWEST_A_CLUSTER, int(sizes.max()))])


def _nearest(captions: np.ndarray, centres: np.ndarray) -> list[np.ndarray]:
    """The captions that lie nearest to each centre."""
    nearest = (captions @ centres.T - (centres**2).sum(1) / 2).argmax(1)
    return [np.flatnonzero(nearest == centre) for centre in range(len(centres))]
