"""The model registry, and the capture of constructor arguments that lets a run rebuild its model."""

import functools
import inspect
import json
from collections.abc import Callable
from typing import Any, overload

from torch.nn import Module

from pyg_skeleton.errors import InputError

#: The built-in and registered model classes, by lowercase name.
MODELS: dict[str, type[Any]] = {}
#: The same for classes with ``is_per_frame = True``, which return logits for every frame.
FRAME_MODELS: dict[str, type[Any]] = {}

# The name that a run stores for a model that is not registered.
CUSTOM_MODEL_NAME = "custom"
# Every model takes these first. They come from the dataset, so they are not captured.
DATASET_PARAMETERS = ("layout", "num_coords", "num_classes")


@overload
def register_model[Class: type[Module]](name: Class) -> Class: ...
@overload
def register_model[Class: type[Module]](name: str) -> Callable[[Class], Class]: ...
def register_model(name: Any) -> Any:
    """A class decorator that makes a model available by name to ``train``, recipes and ``load``.

    The class is constructed as ``cls(layout, num_coords, num_classes, **arguments)``. Each instance
    records those keyword arguments in its ``arguments`` attribute, which a run saves.

    Args:
        name: The case-insensitive name, as in ``@register_model("gated")``. Without parentheses,
            ``@register_model`` uses the class name. A name that is taken raises
            :class:`~pyg_skeleton.InputError`.
    """
    if isinstance(name, str):
        return functools.partial(_register_class, name)
    return _register_class(getattr(name, "__name__", ""), name)


def _register_class(name: str, cls: type[Module]) -> type[Module]:
    name = name.lower()
    if not (inspect.isclass(cls) and issubclass(cls, Module)):
        raise InputError(f"register_model expects a subclass of torch.nn.Module, got {cls!r}")
    if name in MODELS or name in FRAME_MODELS or name == CUSTOM_MODEL_NAME:
        raise InputError(f"model name {name!r} is already registered; choose another name")
    capture_arguments(cls)
    registry = FRAME_MODELS if getattr(cls, "is_per_frame", False) else MODELS
    registry[name] = cls
    return cls


def capture_arguments(cls: type[Module]) -> None:
    """Wrap ``cls.__init__`` so that it stores the arguments it was passed in ``self.arguments``."""
    initialize = cls.__init__
    if getattr(initialize, "capturing_class", None) is cls:  # A subclass of SkeletonModel.
        return
    parameters = inspect.signature(initialize).parameters.values()
    positional_names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD][1:]
    excluded_names = {*DATASET_PARAMETERS, *positional_names[: len(DATASET_PARAMETERS)]}

    # A per-frame model's defaults are tuned, not a paper's, so a run must not depend on them.
    defaults = {}
    if getattr(cls, "saves_defaults", False):
        defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        defaults = json.loads(json.dumps(defaults))  # Tuples become lists, as in a loaded run.

    @functools.wraps(initialize)
    def initialize_and_capture(self: Any, *args: Any, **kwargs: Any) -> None:
        initialize(self, *args, **kwargs)
        # Assigned last, so that a subclass's arguments replace those it passed to its base class.
        passed = defaults | dict(zip(positional_names, args, strict=False)) | kwargs
        self.arguments = {key: value for key, value in passed.items() if key not in excluded_names}

    initialize_and_capture.capturing_class = cls  # type: ignore[attr-defined]
    cls.__init__ = initialize_and_capture  # type: ignore[method-assign]


def get_registered_name(cls: object) -> str | None:
    """Return the name under which exactly ``cls`` is registered, if any."""
    models = MODELS | FRAME_MODELS
    return next((name for name, registered in models.items() if registered is cls), None)
