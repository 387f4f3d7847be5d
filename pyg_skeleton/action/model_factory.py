"""Building a run's model from its configuration, and the configuration from a model."""

import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from torch.nn import Module

from pyg_skeleton.action.tasks import Task
from pyg_skeleton.errors import InputError
from pyg_skeleton.layout import Layout
from pyg_skeleton.models import FRAME_MODELS, MODELS, Ensemble, Segmenter
from pyg_skeleton.models.ensemble import get_ensemble_members
from pyg_skeleton.models.registry import CUSTOM_MODEL_NAME, DATASET_PARAMETERS, get_registered_name
from pyg_skeleton.models.segmentation.network import ENCODERS
from pyg_skeleton.recipes import Network
from pyg_skeleton.recipes.parse import NETWORK_FIELDS

# Called as factory(layout, num_coords, num_classes, **arguments).
ModelFactory = Callable[..., Module]
ModelLike = str | Module | ModelFactory
Arguments = Mapping[str, Any]


def resolve_model(model: ModelLike, task: Task) -> Module | ModelFactory:
    """Return the factory of a name for ``task``, and a module or a factory unchanged."""
    if not isinstance(model, str):
        return model
    factories: dict[str, Any] = MODELS
    if task.is_per_frame:
        factories = {name: partial(Segmenter, encoder=name) for name in ENCODERS} | FRAME_MODELS
    if model.lower() not in factories:
        raise InputError(
            f"unknown model {model!r}; choose from {', '.join(factories)}, or import the module "
            "that registers it with register_model"
        )
    return factories[model.lower()]


def build_model(
    model: ModelLike,
    layout: Layout,
    num_coords: int,
    task: Task,
    member_arguments: Sequence[Arguments],
    ensemble_arguments: Arguments | None = None,
) -> Module:
    """Build one model per entry of ``member_arguments``, in an ensemble if there are several.

    ``ensemble_arguments`` are passed to the ensemble. A ``model`` that is already a module is only
    checked.
    """
    model = resolve_model(model, task)
    if not isinstance(model, Module):
        members = [
            model(layout, num_coords, task.num_outputs, **select_arguments(model, arguments))
            for arguments in member_arguments
        ]
        model = members[0]
        if len(members) > 1:
            model = Ensemble(members, task.fuse, **(ensemble_arguments or {}))
    elif len(get_ensemble_members(model)) < len(member_arguments):
        raise InputError("ensemble requires model to be a name or a class, got a model instance")
    for member in get_ensemble_members(model):
        task.check_head(member)
    return model


def get_model_config(
    model: Module, num_coords: int, factory_arguments: Sequence[Arguments] = ()
) -> dict[str, Any]:
    """Return the ``model`` entry of ``config.json``: the registered name and the arguments.

    A model that is not registered, or whose arguments are not JSON, is named ``custom``. Its
    factory must be called in the same way on loading, so it stores the ``factory_arguments``.
    """
    members = get_ensemble_members(model)
    name = get_registered_name(type(members[0]))
    member_arguments = [getattr(member, "arguments", {}) for member in members]
    has_one_class = len(set(map(type, members))) == 1
    if not (name and has_one_class and _is_json_serializable(member_arguments)):
        name = CUSTOM_MODEL_NAME
        member_arguments = list(factory_arguments) or [{} for _ in members]
    config = {"name": name, "num_coords": num_coords, "members": member_arguments}
    if isinstance(model, Ensemble) and (model.weights or model.fusion != "probabilities"):
        config["ensemble"] = {"weights": model.weights, "fusion": model.fusion}
    return config


def select_arguments(factory: ModelFactory, arguments: Arguments) -> dict[str, Any]:
    """Return the ``arguments`` to pass to ``factory``. Raise ``InputError`` for an invalid one.

    The keywords of a ``functools.partial`` take precedence over ``arguments``.
    """
    bound_names = getattr(factory, "keywords", {})
    target = getattr(factory, "func", factory)
    defaults, accepts_any = _get_parameter_defaults(target)
    selected = {}
    for name, value in arguments.items():
        if name in bound_names:
            continue
        if name in defaults or (accepts_any and name not in DATASET_PARAMETERS):
            _check_argument_type(name, value, defaults.get(name))
            selected[name] = value
        elif not _can_omit_argument(factory, name, value):
            raise InputError(
                f"{getattr(target, '__name__', 'the model')} has no argument {name!r}; set "
                f"network.{name} to null, or choose from {', '.join(defaults) or 'no others'}"
            )
    return selected


def _get_parameter_defaults(target: Any) -> tuple[dict[str, Any], bool]:
    """Return each model argument's default, and whether ``target`` accepts arbitrary keywords."""
    parameters = inspect.signature(target).parameters.values()
    positional = [p for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    keyword_only = [p for p in parameters if p.kind is p.KEYWORD_ONLY]
    defaults = {
        parameter.name: None if parameter.default is parameter.empty else parameter.default
        for parameter in positional[len(DATASET_PARAMETERS) :] + keyword_only
    }
    accepts_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
    if accepts_any and get_registered_name(target) and get_registered_name(target.__base__):
        # The subclass forwards **kwargs to its base class.
        base_defaults, accepts_any = _get_parameter_defaults(target.__base__)
        defaults = base_defaults | defaults
    return defaults, accepts_any


def _can_omit_argument(factory: ModelFactory, name: str, value: object) -> bool:
    """Return whether an argument that ``factory`` does not accept is dropped without an error."""
    if getattr(getattr(factory, "func", factory), "is_per_frame", False):
        return False  # The segmentation recipe sets no argument by default.
    if get_registered_name(factory):
        return (name, value) in Network().get_arguments().items()  # Not set by the user.
    return name in NETWORK_FIELDS


def _check_argument_type(name: str, value: object, default: object) -> None:
    """Check ``value`` against the default's type. Resolving annotations could import a class."""
    if callable(default):
        raise InputError(f"{name} takes a callable; set it in Python with functools.partial")
    if isinstance(default, bool) and value not in (True, False):
        raise InputError(f"{name} must be true or false, got {value!r}")
    if isinstance(default, int | float) and isinstance(value, str):
        raise InputError(f"{name} must be a number, got {value!r}")


def _is_json_serializable(value: object) -> bool:
    try:
        json.dumps(value)
    except TypeError:
        return False
    return True
