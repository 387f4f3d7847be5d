"""Models built from :mod:`pyg_skeleton.nn`. Default arguments give each paper's architecture."""

from pyg_skeleton.models.agcn import AGCN
from pyg_skeleton.models.backbones import ResNet, TimmBackbone
from pyg_skeleton.models.base import SkeletonModel
from pyg_skeleton.models.compact_net import CompactNet
from pyg_skeleton.models.ctrgcn import CTRGCN
from pyg_skeleton.models.dgnn import DGNN
from pyg_skeleton.models.ensemble import Ensemble
from pyg_skeleton.models.registry import FRAME_MODELS, MODELS, register_model
from pyg_skeleton.models.reid import SGGNN, Embedder, GroupShuffleWalk
from pyg_skeleton.models.segmentation.geometry import fit_geometry
from pyg_skeleton.models.segmentation.loss import SegmentationLoss
from pyg_skeleton.models.segmentation.network import Segmenter
from pyg_skeleton.models.segmentation.online import SegmenterState
from pyg_skeleton.models.stgcn import STGCN
from pyg_skeleton.models.stgcnpp import STGCNPP

for _model_class in (STGCN, AGCN, DGNN, STGCNPP, CTRGCN, Segmenter):
    register_model(_model_class)
register_model("compact")(CompactNet)

__all__ = [
    "AGCN",
    "CTRGCN",
    "DGNN",
    "FRAME_MODELS",
    "MODELS",
    "SGGNN",
    "STGCN",
    "STGCNPP",
    "CompactNet",
    "Embedder",
    "Ensemble",
    "GroupShuffleWalk",
    "ResNet",
    "SegmentationLoss",
    "Segmenter",
    "SegmenterState",
    "SkeletonModel",
    "TimmBackbone",
    "fit_geometry",
    "register_model",
]
