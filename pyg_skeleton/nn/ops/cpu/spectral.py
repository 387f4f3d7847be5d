"""Long temporal convolutions in the frequency domain, as three real matrix products.

Over a cyclic length n, a correlation is one product per frequency. A real signal has two real and
n/2 - 1 complex frequencies, and a complex product takes three real ones. That makes about 1.5
pointwise convolutions per frame, for any kernel size. The transforms cost time in proportion to n,
so long clips are split into overlapping tiles.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyg_skeleton.nn.ops.cpu.memory import run_chunked_with_checkpointing
from pyg_skeleton.nn.ops.cpu.packed_weights import ConvParams, ConvWeight, conv2d, get_packed_weight
from pyg_skeleton.nn.ops.sparse_sum import EdgeEndpoint, SparseSum

_OUTPUTS_PER_TILE = 16


class _Plan(NamedTuple):
    analysis: SparseSum  # From frames to (tile, product, phase).
    kernel_transform: Tensor  # From kernel offsets to (product, phase).
    synthesis: SparseSum  # From (tile, product) to frames.
    tile_count: int
    product_count: int


def spectral_conv(x: Tensor, weight: Tensor, bias: Tensor | None, stride: int) -> Tensor:
    """Correlate zero-padded ``x [P, V, T, C]`` with ``weight [out, odd kernel size, C]``.

    With a stride, that many frames become the phases of one frame with more channels.
    """
    out_channels, kernel_size, in_channels = weight.shape
    plan = _build_plan(x.size(2), kernel_size, stride, x.dtype)
    params = ConvParams(groups=plan.product_count)

    def transform_weight() -> Tensor:
        spectrum = plan.kernel_transform @ weight.transpose(0, 1).flatten(1)
        spectrum = spectrum.view(plan.product_count, stride, out_channels, in_channels)
        return spectrum.transpose(1, 2).reshape(-1, 1, 1, stride * in_channels)

    def convolve_chunk(rows: Tensor, packed_weight: ConvWeight, bias: Tensor | None) -> Tensor:
        pixel_count = len(rows) * plan.tile_count
        # An image about 32 pixels wide gives the fastest weight gradient.
        width = next((n for n in range(40, 15, -1) if pixel_count % n == 0), pixel_count)
        spectrum = plan.analysis(rows[:, :, None, None]).view(1, pixel_count // width, width, -1)
        products = conv2d(spectrum, packed_weight, bias, params)
        return plan.synthesis(products.reshape(len(rows), -1, 1, 1, out_channels)).flatten(2)

    packed_weight = get_packed_weight(x, weight, transform_weight, params, variant=stride)
    if bias is not None:  # A constant has only the first frequency.
        bias = pad(bias, (0, (plan.product_count - 1) * out_channels))
    ratio = plan.tile_count * plan.product_count * stride / x.size(2)
    out = run_chunked_with_checkpointing(
        convolve_chunk, (x.flatten(0, 1),), packed_weight, bias, expansion_ratio=ratio
    )
    return out.unflatten(0, x.shape[:2])


@lru_cache(maxsize=16)
@torch.inference_mode(False)  # Training may reuse what inference cached.
def _build_plan(num_frames: int, kernel_size: int, stride: int, dtype: torch.dtype) -> _Plan:
    output_count = math.ceil(num_frames / stride)
    padding = math.ceil(kernel_size // 2 / stride)
    tile_count = max(round(output_count / _OUTPUTS_PER_TILE), 1)
    hop = math.ceil(output_count / tile_count)
    # Tiles overlap their neighbors. The two ends of a single tile share one zero padding.
    overlap = padding if tile_count > 1 else 0
    length = hop + padding + overlap
    length += length % 2
    frequency = torch.arange(length // 2 + 1, dtype=torch.float64)[:, None] * 2 * torch.pi / length

    def compute_basis(times: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        cos = (frequency * times).cos().round(decimals=14)
        sin = (frequency * times).sin().round(decimals=14)
        return cos[[0, -1]], cos[1:-1], sin[1:-1]

    # (a + ib)(c + id) = (k1 - k3) + i(k1 + k2), with k1 = (a + b)c, k2 = a(d - c), k3 = b(c + d).
    phases = torch.eye(stride, dtype=torch.float64)
    real, cos, sin = compute_basis(torch.arange(-overlap, hop + overlap))
    analysis = torch.cat([real, cos - sin, cos, -sin]).kron(phases) / length
    real, cos, sin = compute_basis(torch.arange(-padding, padding + 1))
    kernel_transform = torch.cat([real, cos, sin - cos, cos + sin]).kron(phases)
    kernel_transform = kernel_transform.narrow(1, padding * stride - kernel_size // 2, kernel_size)
    real, cos, sin = compute_basis(torch.arange(hop))
    synthesis = torch.cat([real, 2 * (cos - sin), -2 * sin, -2 * cos])

    start = -overlap * stride
    spectrum, signal, values = _tile_matrix(analysis, tile_count, hop * stride, start, num_frames)
    analysis_sum = SparseSum(signal, spectrum, 1, values.to(dtype))
    spectrum, signal, values = _tile_matrix(synthesis, tile_count, hop, 0, output_count)
    synthesis_sum = SparseSum(spectrum, signal, 1, values.to(dtype))
    return _Plan(
        analysis_sum, kernel_transform.to(dtype), synthesis_sum, tile_count, len(synthesis)
    )


def _tile_matrix(
    matrix: Tensor, tile_count: int, hop: int, start: int, num_frames: int
) -> tuple[EdgeEndpoint, EdgeEndpoint, Tensor]:
    """Return the entries of ``matrix [products, T]``, repeated every ``hop`` frames and cropped."""
    product, time = matrix.nonzero().t()
    tile = torch.arange(tile_count)[:, None]
    row = product + tile * len(matrix)
    frame = time + tile * hop + start
    is_inside = (frame >= 0) & (frame < num_frames)
    values = matrix[product, time].expand(tile_count, -1)[is_inside]
    spectrum = EdgeEndpoint(row[is_inside], tile_count * len(matrix))
    return spectrum, EdgeEndpoint(frame[is_inside], num_frames), values
