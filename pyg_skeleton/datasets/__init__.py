"""Datasets: variable-length clips in an on-disk store, person images, and their embeddings."""

from pyg_skeleton.datasets.dataset import SkeletonDataset
from pyg_skeleton.datasets.embeddings import Embeddings
from pyg_skeleton.datasets.images import Market1501, PersonImages
from pyg_skeleton.datasets.kinetics import KineticsSkeleton
from pyg_skeleton.datasets.ntu_rgbd import NTURGBD, NTURGBD120
from pyg_skeleton.datasets.nw_ucla import NWUCLA
from pyg_skeleton.datasets.registry import open_dataset, register_dataset
from pyg_skeleton.datasets.samples import Sample
from pyg_skeleton.datasets.sbu import SBU
from pyg_skeleton.datasets.summary import info
from pyg_skeleton.datasets.synthetic import SyntheticMotions
from pyg_skeleton.datasets.utd_mhad import UTDMHAD

__all__ = [
    "NTURGBD",
    "NTURGBD120",
    "NWUCLA",
    "SBU",
    "UTDMHAD",
    "Embeddings",
    "KineticsSkeleton",
    "Market1501",
    "PersonImages",
    "Sample",
    "SkeletonDataset",
    "SyntheticMotions",
    "info",
    "open_dataset",
    "register_dataset",
]
