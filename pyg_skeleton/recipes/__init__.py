"""Training settings. This package does not import torch, so that ``--help`` is fast."""

from pyg_skeleton.recipes.parse import RecipeLike, get_recipe, get_reid_recipe, recipe_names
from pyg_skeleton.recipes.reading import Collecting, Reading
from pyg_skeleton.recipes.reid import ReIDRecipe
from pyg_skeleton.recipes.segmentation import SegmentationRecipe
from pyg_skeleton.recipes.settings import Network, Recipe, Schedule

__all__ = [
    "Collecting",
    "Network",
    "ReIDRecipe",
    "Reading",
    "Recipe",
    "RecipeLike",
    "Schedule",
    "SegmentationRecipe",
    "get_recipe",
    "get_reid_recipe",
    "recipe_names",
]
