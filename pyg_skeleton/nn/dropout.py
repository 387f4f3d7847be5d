from torch import Tensor
from torch.nn import Dropout

from pyg_skeleton.nn import ops


class FastDropout(Dropout):
    """``torch.nn.Dropout`` by :func:`pyg_skeleton.nn.ops.dropout`."""

    @property
    def is_active(self) -> bool:
        return self.training and self.p > 0

    def forward(self, x: Tensor) -> Tensor:
        return ops.dropout(x, self.p) if self.is_active and self.p < 1 else super().forward(x)
