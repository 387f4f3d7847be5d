from torch import nn

WIDTHS = (64, 64, 64, 64, 128, 128, 128, 256, 256, 256)


def get_block_shapes(in_channels, widths):
    """Each block's (in, out, stride, has a residual)."""
    pairs = enumerate(zip((in_channels, *widths), widths, strict=False))
    return [
        (in_channels, out_channels, 2 if i and out_channels > in_channels else 1, i > 0)
        for i, (in_channels, out_channels) in pairs
    ]


def build_temporal_conv(in_channels, out_channels, kernel_size=1, stride=1, dilation=1):
    return nn.Conv2d(
        in_channels,
        out_channels,
        (kernel_size, 1),
        (stride, 1),
        (dilation * (kernel_size // 2), 0),
        (dilation, 1),
    )


def normalize_input(norm, x):
    """``[N, C, T, V, M]`` to ``[N * M, C, T, V]``, through a norm over V*C or M*V*C features."""
    n, c, t, v, m = x.shape
    x = norm(x.permute(0, 4, 3, 1, 2).reshape(-1, norm.num_features, t))
    return x.view(n * m, v, c, t).permute(0, 2, 3, 1).contiguous()


def pool_features(x, clips):
    return x.mean(dim=(2, 3)).view(clips, -1, x.size(1)).mean(dim=1)


class NormedConv(nn.Module):
    def __init__(self, in_channels, out_channels, kernel_size=1, stride=1, dilation=1):
        super().__init__()
        self.conv, self.bn = (
            build_temporal_conv(in_channels, out_channels, kernel_size, stride, dilation),
            nn.BatchNorm2d(out_channels),
        )

    def forward(self, x):
        return self.bn(self.conv(x))


def build_projection(in_channels, out_channels):
    """The shortcut around a graph layer."""
    return (
        nn.Identity()
        if in_channels == out_channels
        else nn.Sequential(
            build_temporal_conv(in_channels, out_channels), nn.BatchNorm2d(out_channels)
        )
    )


def build_block_shortcut(in_channels, out_channels, stride, residual):
    if not residual:
        return None
    return (
        nn.Identity()
        if in_channels == out_channels and stride == 1
        else NormedConv(in_channels, out_channels, 1, stride)
    )


def add_shortcut_and_relu(out, shortcut, x):
    return (out if shortcut is None else out + shortcut(x)).relu_()


def build_branch_stem(in_channels, out_channels):
    """The layers that start a branch of a multi-scale convolution."""
    return (
        build_temporal_conv(in_channels, out_channels),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    )


def build_temporal_pool(stride):
    return nn.MaxPool2d((3, 1), (stride, 1), (1, 0))


class NumberedBlock(nn.Module):
    def __init__(self, spatial, temporal, shape):
        super().__init__()
        self.gcn1, self.tcn1, self.residual = spatial, temporal, build_block_shortcut(*shape)

    def forward(self, x):
        return add_shortcut_and_relu(self.tcn1(self.gcn1(x)), self.residual, x)


class NumberedNetwork(nn.Module):
    """The structure that 2s-AGCN and CTR-GCN share, for two persons."""

    def __init__(self, blocks, inputs, width, classes):
        super().__init__()
        self.data_bn, self.fc = nn.BatchNorm1d(2 * inputs), nn.Linear(width, classes)
        self.blocks = blocks
        for i, block in enumerate(blocks, start=1):
            self.add_module(f"l{i}", block)

    def forward(self, x):
        h = normalize_input(self.data_bn, x)
        for block in self.blocks:
            h = block(h)
        return self.fc(pool_features(h, len(x)))
