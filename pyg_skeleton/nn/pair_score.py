import torch
from torch import Tensor
from torch.nn import Module, Parameter

from pyg_skeleton.errors import InputError, check_positive
from pyg_skeleton.nn.norm import ChannelNorm


class PairScore(Module):
    r"""The pair classifier from `"Deep Group-shuffling Random Walk for Person Re-identification"
    <https://arxiv.org/abs/1807.11178>`_, for unit-length embeddings.

    .. math::
        \mathbf{d} = \mathrm{BN}\big(C \, (\mathbf{x}_a - \mathbf{x}_b)^2\big), \qquad
        s_g = \mathbf{w}_g^\top \mathbf{d}_g + b_g

    At initialization, the mean of :math:`s_g` over the groups is ``temperature * (cosine - 1)``.

    Args:
        channels: The size :math:`C` of an embedding.
        groups: The number of equal, contiguous channel groups, each with its own score.
            (default: ``1``)
        temperature: The initial scale from cosine similarity to logit. (default: ``20.0``)

    Shapes:
        - **input:** pair features ``d [..., C]``, from :meth:`features`
        - **output:** same-person logits ``[..., groups]``
    """

    def __init__(self, channels: int, groups: int = 1, temperature: float = 20.0) -> None:
        super().__init__()
        check_positive(channels=channels, groups=groups, temperature=temperature)
        if channels % groups:
            raise InputError(f"channels must be divisible by groups, got {channels} and {groups}")
        self.channels = channels
        self.groups = groups
        self.temperature = temperature
        self.norm = ChannelNorm(channels)
        self.weight = Parameter(torch.empty(groups, channels // groups))
        self.bias = Parameter(torch.empty(groups))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self.norm.reset_parameters()
        torch.nn.init.constant_(self.weight, -self.temperature / 2 / self.weight.size(1))
        torch.nn.init.zeros_(self.bias)

    def features(self, squares: Tensor) -> Tensor:
        """Return the pair features ``d [..., C]`` of squared differences ``[..., C]``."""
        return self.norm(squares * self.channels)  # Scaled to near 1, well above the norm's eps.

    def forward(self, d: Tensor) -> Tensor:
        """Return the logits ``[..., groups]`` of pair features ``[..., C]``."""
        return torch.nn.functional.linear(d, torch.block_diag(*self.weight), self.bias)

    def among(self, x: Tensor) -> Tensor:
        """Return the eval-mode logits ``[..., K, K, groups]`` of all pairs in ``x [..., K, C]``.

        They are a weighted squared distance, which one matrix product computes without pair features.
        """
        scale, shift = self.norm.scale_and_shift()
        weight = (scale * self.channels).view_as(self.weight) * self.weight
        grouped = x.unflatten(-1, self.weight.shape).transpose(
            -2, -3
        )  # [..., groups, K, C / groups]
        gram = (grouped * weight[:, None]) @ grouped.mT
        squared_norms = gram.diagonal(dim1=-2, dim2=-1)
        distances = squared_norms[..., None] + squared_norms[..., None, :] - 2 * gram
        return distances.movedim(-3, -1) + self(shift)
