from collections.abc import Sequence

from torch import Tensor
from torch.nn import Module, ModuleList
from torch_geometric.nn.inits import reset

from pyg_skeleton.errors import InputError
from pyg_skeleton.nn import ops
from pyg_skeleton.nn.linear import ChannelLinear
from pyg_skeleton.nn.norm import ChannelNorm
from pyg_skeleton.nn.shapes import expand_to_4d, restore_input_rank
from pyg_skeleton.nn.temporal_conv import TemporalConv


class MultiScaleTemporalConv(Module):
    """The parallel temporal branches of `ST-GCN++ <https://arxiv.org/abs/2205.09443>`_ and CTR-GCN.

    There is one convolution per dilation, a max pooling over three frames, and a pointwise
    convolution. They divide ``channels`` equally, and the first takes the remainder. All but the
    last start with a pointwise convolution, batch norm and ReLU.

    Args:
        channels: The size of each input and output sample.
        kernel_size: The odd kernel size of the dilated convolutions.
        dilations: The dilation of each convolution.
        stride: The temporal stride of all branches. (default: ``1``)

    Shapes:
        - **input:** ``[nodes, T, C]`` or ``[persons, V, T, C]``
        - **output:** the same, with ``ceil(T / stride)`` frames
    """

    def __init__(
        self, channels: int, kernel_size: int, dilations: Sequence[int], stride: int = 1
    ) -> None:
        super().__init__()
        branch_count = len(dilations) + 2
        width, remainder = divmod(channels, branch_count)
        if not width:
            raise InputError(
                f"channels must be at least the number of branches, {branch_count}, got {channels}"
            )
        self.lin = ChannelLinear(channels, channels - width)
        self.norm = ChannelNorm(channels - width, relu=True)
        self.convs = ModuleList()
        for index, dilation in enumerate(dilations):
            conv_width = width if index else width + remainder
            self.convs.append(TemporalConv(conv_width, conv_width, kernel_size, stride, dilation))
        self.plain = TemporalConv(channels, width, 1, stride)

    def reset_parameters(self) -> None:
        for module in self.children():
            reset(module)

    def forward(self, x: Tensor) -> Tensor:
        features = expand_to_4d(x)
        self.lin.check_channels(x)
        out = ops.multi_scale_conv(features, self.lin, self.norm, self.convs, self.plain)
        return restore_input_rank(out, x)
