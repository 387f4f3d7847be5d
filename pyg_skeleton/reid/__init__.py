"""Person re-identification: sampling, losses, training, ranking, galleries and metrics."""

from pyg_skeleton.datasets import Embeddings
from pyg_skeleton.reid.augment import augment_images
from pyg_skeleton.reid.evaluation import evaluate
from pyg_skeleton.reid.gallery import Gallery
from pyg_skeleton.reid.losses import pair_loss, reid_losses
from pyg_skeleton.reid.matching import rank
from pyg_skeleton.reid.metrics import retrieval_metrics
from pyg_skeleton.reid.onnx_export import export
from pyg_skeleton.reid.ranking import METHODS, distance_blocks
from pyg_skeleton.reid.reidentifier import Reidentifier, import_backbone, load
from pyg_skeleton.reid.sampler import IdentitySampler
from pyg_skeleton.reid.training import train

__all__ = [
    "METHODS",
    "Embeddings",
    "Gallery",
    "IdentitySampler",
    "Reidentifier",
    "augment_images",
    "distance_blocks",
    "evaluate",
    "export",
    "import_backbone",
    "load",
    "pair_loss",
    "rank",
    "reid_losses",
    "retrieval_metrics",
    "train",
]
