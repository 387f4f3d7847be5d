"""Parsing a recipe name, file or mapping into validated settings."""

from collections.abc import Mapping
from dataclasses import asdict, fields, is_dataclass
from pathlib import Path
from types import NoneType
from typing import Any, get_args, get_origin, get_type_hints

from jsonargparse import ArgumentError, ArgumentParser

from pyg_skeleton.errors import InputError, add_error_context
from pyg_skeleton.files import PathLike, read_mapping
from pyg_skeleton.recipes.reid import ReIDRecipe
from pyg_skeleton.recipes.segmentation import SegmentationRecipe
from pyg_skeleton.recipes.settings import Network, Recipe, Schedule

RecipeLike = Schedule | PathLike | Mapping[str, Any] | None

NETWORK_FIELDS = frozenset(field.name for field in fields(Network))

_BUILTIN_DIRECTORY = Path(__file__).with_name("builtin")
_SUBDIRECTORIES: dict[type, str] = {ReIDRecipe: "reid", SegmentationRecipe: "segmentation"}


def recipe_names(kind: type[Schedule] = Recipe) -> list[str]:
    """Return the names of the built-in recipes.

    Args:
        kind: :class:`~pyg_skeleton.Recipe` or :class:`ReIDRecipe`. (default: ``Recipe``)
    """
    paths = _get_builtin_directory(kind).glob("*.yaml")
    return ["default", *sorted(path.stem for path in paths)]


def get_recipe(recipe: RecipeLike = None, **changes: Any) -> Recipe:
    """Return a validated :class:`Recipe`. Omitted settings have the default recipe's values.

    Args:
        recipe: The name of a built-in recipe, a YAML or JSON file, a mapping or a
            :class:`Recipe`. (default: ``None``, the default recipe)
        **changes: Settings that override those of ``recipe``.
    """
    return _parse_recipe(Recipe, {}, recipe, changes)


def get_task_recipe(
    defaults: Mapping[str, Any], recipe: RecipeLike, changes: Mapping[str, Any]
) -> Recipe:
    """Like :func:`get_recipe`, with a task's ``defaults`` for the settings that are omitted."""
    if isinstance(recipe, Recipe):  # An instance has the default for each omitted setting.
        omitted_settings = asdict(Recipe()).items()
        recipe = dict(item for item in asdict(recipe).items() if item not in omitted_settings)
    return _parse_recipe(Recipe, defaults, recipe, changes)


def get_reid_recipe(
    recipe: RecipeLike = None, embeddings: bool = False, **changes: Any
) -> ReIDRecipe:
    """Return a validated :class:`ReIDRecipe`.

    Args:
        recipe: The name of a built-in recipe, a YAML or JSON file, a mapping or a
            :class:`ReIDRecipe`. (default: ``None``, the default recipe)
        embeddings: Use the defaults for stored embeddings instead of those for images.
            (default: ``False``)
        **changes: Settings that override those of ``recipe``.
    """
    defaults = _read_settings(ReIDRecipe, "embeddings" if embeddings else None)
    return _parse_recipe(ReIDRecipe, defaults, recipe, changes)


def get_segmentation_recipe(recipe: RecipeLike = None, **changes: Any) -> SegmentationRecipe:
    """Return a validated :class:`SegmentationRecipe`.

    Args:
        recipe: A YAML or JSON file, a mapping or a :class:`SegmentationRecipe`.
            (default: ``None``, the default recipe)
        **changes: Settings that override those of ``recipe``.
    """
    return _parse_recipe(SegmentationRecipe, {}, recipe, changes)


def _parse_recipe[Kind: Schedule](
    kind: type[Kind], defaults: Mapping[str, Any], recipe: RecipeLike, overrides: Mapping[str, Any]
) -> Kind:
    parser = ArgumentParser(exit_on_error=False)
    parser.add_class_arguments(kind, "recipe")
    with add_error_context(recipe if isinstance(recipe, str | Path) else "recipe", ArgumentError):
        settings = {**defaults, **_read_settings(kind, recipe)}
        settings = _merge_settings(
            _normalize_settings(kind, settings), _normalize_settings(kind, overrides)
        )
        if "steps" in overrides and "epochs" not in overrides:
            settings["epochs"] = None  # The recipe's epochs would take precedence over steps.
        if "ensemble" in overrides and "ensemble_weights" not in overrides:
            settings.pop("ensemble_weights", None)  # They belong to the recipe's entries.
        return parser.instantiate(parser.parse_object({"recipe": settings})).recipe


def _get_builtin_directory(kind: type[Schedule]) -> Path:
    return _BUILTIN_DIRECTORY / _SUBDIRECTORIES.get(kind, "")


def _read_settings(kind: type[Schedule], recipe: RecipeLike) -> Mapping[str, Any]:
    if isinstance(recipe, Schedule):
        return asdict(recipe)
    if isinstance(recipe, Mapping):
        return recipe
    name = str(recipe).lower()
    if recipe is None or name == "default":
        return {}
    if name in recipe_names(kind):
        return read_mapping(_get_builtin_directory(kind) / f"{name}.yaml")
    if not Path(recipe).is_file():
        choices = ", ".join(recipe_names(kind))
        raise InputError(f"unknown recipe; pass a YAML file or one of {choices}")
    return read_mapping(Path(recipe))


def _normalize_settings(kind: type[Schedule], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Convert dataclasses to dicts, and move model-specific arguments into ``network.extra``."""
    normalized = {
        name: asdict(value) if is_dataclass(value) and not isinstance(value, type) else value
        for name, value in settings.items()
    }
    for name, annotation in get_type_hints(kind).items():
        if name in normalized and normalized[name] is None:
            normalized[name] = _resolve_null(name, annotation)
    for group in (normalized, *normalized.values()):
        if isinstance(group, Mapping) and "class_path" in group:
            raise InputError("class_path is not allowed: a recipe cannot name code to import")
    if "network" in normalized:
        network = _get_mapping("network", normalized["network"])
        declared = {name: value for name, value in network.items() if name in NETWORK_FIELDS}
        extra = {name: value for name, value in network.items() if name not in NETWORK_FIELDS}
        extra |= _get_mapping("network.extra", network.get("extra"))
        normalized["network"] = declared | {"extra": extra}
    return normalized


def _resolve_null(name: str, annotation: Any) -> Any:
    """Return what ``None`` means for the setting ``name``. YAML parses an empty key as ``None``."""
    if is_dataclass(annotation):
        return {}
    if get_origin(annotation) is list:
        return []
    if NoneType not in get_args(annotation):
        raise InputError(f"{name} must have a value; omit it to use the default")
    return None


def _get_mapping(name: str, value: object) -> Mapping[str, Any]:
    if not isinstance(value, Mapping | None):
        raise InputError(f"{name} must be a mapping of arguments, got {value!r}")
    return value or {}


def _merge_settings(settings: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(settings)
    for name, value in overrides.items():
        if isinstance(value, Mapping) and isinstance(merged.get(name), Mapping):
            value = _merge_settings(merged[name], value)
        merged[name] = value
    return merged
