"""Image backbones from timm, with their input normalization."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import Conv2d, Module

from pyg_skeleton.errors import InputError, add_error_context, check_choice
from pyg_skeleton.extras import import_extra
from pyg_skeleton.files import PARSE_ERRORS, PathLike
from pyg_skeleton.nn.ops.reference import get_safe_stride
from pyg_skeleton.recipes.reid import is_resnet

# timm validates many arguments with assertions.
_TIMM_ERRORS = (*PARSE_ERRORS, AssertionError)


class TimmBackbone(Module):
    """A model of `timm <https://huggingface.co/docs/timm>`_ without its classifier.

    Args:
        name: A name such as ``vit_small_patch14_dinov2``, a repository such as
            ``hf-hub:BVRA/MegaDescriptor-T-224``, or ``local-dir:`` and a copy of a repository.
        weights: ``imagenet`` for the model's pretrained weights, a file, or one of timm's
            repositories such as ``timm/resnet18.a1_in1k``. For ``resnet18`` and the like,
            ``imagenet`` is ``tv_in1k``, which fine-tunes much faster than timm's default.
            (default: ``None``, a random initialization)
        last_stride: The stride of a ResNet's last stage. 1 doubles its resolution, at 1.7 times
            the cost. Other models ignore it. (default: ``2``)
        image_size: The height and width of the input. (default: the model's own)
        mean: The mean of each color channel. (default: the model's own)
        std: The standard deviation of each color channel. (default: the model's own)
        arguments: Arguments of the architecture, such as ``depth``. (default: ``None``)

    Attributes:
        config: The arguments that rebuild this module without network access.

    Shapes:
        - **input:** images ``[N, 3, H, W]`` with values from 0 to 1
        - **output:** embeddings ``[N, out_channels]``
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        name: str,
        weights: PathLike | None = None,
        last_stride: int = 2,
        *,
        image_size: Sequence[int] | None = None,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
        arguments: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        check_choice("last_stride", last_stride, (1, 2))
        if is_resnet(name) and "." not in name:
            name = f"{name}.tv_in1k" if weights == "imagenet" else name
        with add_error_context(f"backbone {name}", *_TIMM_ERRORS):
            architecture, metadata, model_arguments = _resolve_model(name, image_size)
            model_arguments |= arguments or {}
            self.network = _create_network(architecture, metadata, model_arguments, weights)
        self.out_channels: int = self.network.head_hidden_size
        self.config: dict[str, Any] = {
            "name": architecture,
            "last_stride": last_stride,
            "image_size": list(image_size or metadata["input_size"][1:]),
            "mean": list(mean or metadata["mean"]),
            "std": list(std or metadata["std"]),
            "arguments": model_arguments,
        }
        for key in ("mean", "std"):
            values = torch.tensor(self.config[key], dtype=torch.float32)
            self.register_buffer(key, values.view(3, 1, 1), persistent=False)
        if is_resnet(architecture):
            _set_resnet_strides(self.network, last_stride)
            self.network.to(memory_format=torch.channels_last)
        self.register_load_state_dict_pre_hook(_prefix_network_keys)

    def forward(self, images: Tensor) -> Tensor:
        x = (images - self.mean) / self.std
        return self.network(x.contiguous(memory_format=torch.channels_last))


class ResNet(TimmBackbone):
    """The backbone of `"Deep Residual Learning for Image Recognition"
    <https://arxiv.org/abs/1512.03385>`_ (He et al., CVPR 2016), as a :class:`TimmBackbone`.

    Args:
        name: ``resnet18``, ``resnet50`` or another depth. (default: ``"resnet18"``)
        weights: ``imagenet``, a file, or one of timm's repositories.
            (default: ``None``, a random initialization)
        last_stride: The stride of the last stage, 1 or 2. (default: ``2``)
    """

    def __init__(
        self, name: str = "resnet18", weights: PathLike | None = None, last_stride: int = 2
    ) -> None:
        super().__init__(name, weights, last_stride)


def restore_backbone(config: Mapping[str, Any]) -> TimmBackbone:
    """Build a randomly initialized backbone from a stored ``config``, without reading any file."""
    if not import_extra("timm", "timm").is_model(config["name"]):
        raise InputError(f"timm has no architecture {config['name']!r}; upgrade timm")
    return TimmBackbone(**config, weights=None)


def _resolve_model(
    name: str, image_size: Sequence[int] | None
) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """Return the architecture, timm's ``pretrained_cfg`` and the architecture's arguments."""
    request = {"input_size": (3, *image_size)} if image_size else {}
    arguments = import_extra("timm", "timm").models.resolve_model_input_args(name, request)
    for key in ("pretrained_model_args", "num_classes", "in_chans"):
        arguments.pop(key, None)
    return arguments.pop("model_name"), arguments.pop("pretrained_cfg"), arguments


def _create_network(
    architecture: str,
    metadata: dict[str, Any],
    arguments: Mapping[str, Any],
    weights: PathLike | None,
) -> Any:
    timm = import_extra("timm", "timm")
    if is_resnet(architecture):
        arguments = {"zero_init_last": False, **arguments}
    # Unlike create_model, an entry point takes no checkpoint_path from stored arguments.
    create = partial(timm.models.model_entrypoint(architecture), **arguments)
    if weights is None:
        return create(pretrained=False, num_classes=0)
    try:
        if weights != "imagenet":
            state = _read_state_dict(str(weights), metadata["classifier"])
            # Equal num_classes make timm load strictly, so another model's weights are an error.
            overrides = {"state_dict": state, "source": None, "num_classes": 0, "label_offset": 0}
            metadata = metadata | overrides
        network = create(pretrained=True, pretrained_cfg=metadata, num_classes=0)
    except Exception as error:  # The download client's errors share no base class.
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(
            f"cannot load weights {weights} ({cause}); "
            "pass a file with timm's weights for this model as weights (--weights)"
        ) from error
    network.pretrained_cfg.pop("state_dict", None)
    return network


def _read_state_dict(source: str, classifier: str | Sequence[str] | None) -> dict[str, Tensor]:
    """Read a file or a repository. timm unpickles only tensors, with ``weights_only=True``."""
    models = import_extra("timm", "timm").models
    is_repository = source.startswith("timm/") and not Path(source).exists()
    state = (models.load_state_dict_from_hf if is_repository else models.load_state_dict)(source)
    classifiers = [classifier] if isinstance(classifier, str) else classifier or ()
    return {key: state[key] for key in state if key.rpartition(".")[0] not in classifiers}


def _set_resnet_strides(network: Any, last_stride: int) -> None:
    for name, module in network.named_modules():
        if isinstance(module, Conv2d) and module.stride == (2, 2):
            stride = last_stride if name.startswith("layer4.") else 2
            module.register_forward_pre_hook(partial(_set_safe_stride, stride))


def _set_safe_stride(stride: int, conv: Conv2d, inputs: tuple[Tensor]) -> None:
    conv.stride = stride, get_safe_stride(stride, inputs[0].size(-1))


def _prefix_network_keys(module: Module, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Accept timm's own parameter names, which runs of 0.4.0 store."""
    for key in list(state):
        if key.startswith(prefix) and not key.startswith(f"{prefix}network."):
            state[f"{prefix}network.{key.removeprefix(prefix)}"] = state.pop(key)
