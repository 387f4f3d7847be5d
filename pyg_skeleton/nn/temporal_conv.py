from torch import Tensor

from pyg_skeleton.errors import InputError, check_positive
from pyg_skeleton.nn import ops
from pyg_skeleton.nn.linear import LazyConvBase
from pyg_skeleton.nn.shapes import expand_to_4d, restore_input_rank


class TemporalConv(LazyConvBase):
    r"""A convolution along the frames of each node, zero-padded at both ends.

    .. math::
        \mathbf{x}'_t = \mathbf{b} + \sum_{k=0}^{K-1} \mathbf{W}_k \,
        \mathbf{x}_{s t + d (k - (K - 1) / 2)}

    Args:
        in_channels: The size of each input sample, or ``-1`` to derive it from the first input.
        out_channels: The size of each output sample.
        kernel_size: The odd kernel size K. ``weight`` is ``[out, K, in]``. (default: ``9``)
        stride: The stride s. (default: ``1``)
        dilation: The dilation d. (default: ``1``)
        bias: Whether to learn an additive bias. (default: ``True``)

    Shapes:
        - **input:** ``[nodes, T, C]``, ``[persons, V, T, C]``, or ``[nodes, C]`` as one frame
        - **output:** the same, with ``ceil(T / stride)`` frames and ``out_channels``
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int = 9,
        stride: int = 1,
        dilation: int = 1,
        bias: bool = True,
    ) -> None:
        check_positive(kernel_size=kernel_size, stride=stride, dilation=dilation)
        if kernel_size % 2 == 0:
            raise InputError(f"kernel_size must be odd, got {kernel_size}")
        super().__init__(in_channels, out_channels, kernel_size, bias)
        self.stride = stride
        self.dilation = dilation

    def forward(self, x: Tensor) -> Tensor:
        features = expand_to_4d(x)
        self.check_channels(x)
        out = ops.temporal_conv(features, self.weight, self.bias, self.stride, self.dilation)
        return restore_input_rank(out, x)

    def extra_repr(self) -> str:
        return (
            f"{super().extra_repr()}, kernel_size={self.kernel_size}, stride={self.stride}, "
            f"dilation={self.dilation}"
        )
