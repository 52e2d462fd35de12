"""What a family is given. All tensors are float32, or int64 for positions, and lie on the trial's device."""

from typing import NamedTuple, Protocol

from torch import Tensor


class Span(NamedTuple):
    """Where the rows of a batch lie in their videos, for a network whose `forward` takes `span`."""

    video_mean: Tensor  # rows x inputs: the mean of the whole video
    bounds: Tensor  # rows x (start, end), as shares of the video's length
    weights: Tensor | None  # rows x steps: each time step's share of the span; None if they are equal

    def pool(self, tokens: Tensor) -> Tensor:
        """rows x steps x width -> rows x width: the mean over the span."""
        return tokens.mean(1) if self.weights is None else (tokens * self.weights[:, :, None]).sum(1)


class Batch(NamedTuple):
    """Standardised features of some videos, or of spans of them."""

    tokens: Tensor  # rows x steps x inputs; for a POOLED family, one step
    means: Tensor  # rows x inputs
    span: Span | None = None


class Extra(NamedTuple):
    """Examples without captions of their own, centred like the training videos. Their targets come from CLIP."""

    tokens: Tensor  # rows x steps x inputs; a still has one step
    targets: Tensor  # rows x outputs
    frames: Tensor | None  # rows x steps x outputs: CLIP's, for videos
    weight: float  # of one row, where a captioned video weighs 1


class Moments(NamedTuple):
    """The sums that least squares needs, over centred rows."""

    scatter: Tensor  # inputs x inputs
    cross: Tensor  # inputs x outputs


class Train(Protocol):
    """The `train` of `fit(train, config)`. Each field is computed when it is first read."""

    @property
    def tokens(self) -> Tensor:
        """videos x steps x inputs"""

    def tokens_of(self, videos: Tensor) -> Tensor:
        """`tokens[videos]`, without holding them all"""

    def frames_of(self, videos: Tensor) -> Tensor | None:
        """`frames[videos]`, likewise"""

    @property
    def means(self) -> Tensor:
        """videos x inputs: the mean over time"""

    @property
    def targets(self) -> Tensor:
        """videos x outputs"""

    @property
    def frames(self) -> Tensor | None:
        """videos x steps x outputs: CLIP's unit embedding of a frame at each time step, if the store has them"""

    @property
    def captions(self) -> Tensor:
        """rows x outputs: unit embeddings"""

    @property
    def owner(self) -> Tensor:
        """rows: each caption's video"""

    @property
    def extras(self) -> list[Extra]:
        """The videos without captions, and the stills, if there are any; of very many, an even sample"""

    @property
    def whitening(self) -> Tensor:
        """outputs x outputs: what `translate` returns is multiplied by this, and normalised"""

    @property
    def query_whitening(self) -> Tensor:
        """outputs x outputs: a caption is multiplied by this, before its dot product with that unit vector"""

    @property
    def scatter(self) -> Tensor:
        """inputs x inputs: of `means` around their mean"""

    @property
    def step_moments(self) -> Moments:
        """Of time steps and of CLIP's frames around their video's mean, as a mean over the steps"""

    @property
    def extra_moments(self) -> Moments | None:
        """Of every extra example and its target, weighted"""
