import json
import shutil
import sys
import zlib

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file
from torch.testing import assert_close

from pyg_skeleton import InputError, reid
from pyg_skeleton.datasets import PersonImages
from pyg_skeleton.models import ResNet, TimmBackbone
from pyg_skeleton.recipes import get_reid_recipe

# Every 100th channel of release 0.4.0's embedding, by last_stride, for create_released_run.
RELEASED_EMBEDDINGS = {
    1: [2.343, 0.6717, 1.389, 2.9777, 2.736, 1.6249],
    2: [1.1982, 0.5416, 0.7918, 1.9812, 2.3512, 0.6468],
}


def create_values(key, shape):
    values = np.random.RandomState(zlib.crc32(key.encode())).random_sample(shape)
    if len(shape) == 4:
        values = (values - 0.5) * (12 / np.prod(shape[1:])) ** 0.5
    elif key.endswith(("weight", "running_var")):
        values += 0.5
    else:
        values = (values - 0.5) / 10
    return torch.tensor(values, dtype=torch.float32)


def create_released_run(directory, last_stride):
    """A ResNet-18 run in the format of 0.4.0, with synthetic weights: real ones take 45 MB."""
    with torch.device("meta"):
        modules = {
            "backbone": timm.create_model("resnet18", num_classes=0),
            "neck": torch.nn.BatchNorm1d(512),
        }
    state = torch.nn.ModuleDict(modules).state_dict()
    weights = {key: create_values(key, value.shape).to(value.dtype) for key, value in state.items()}
    save_file(weights, directory / "model.safetensors")
    config = {
        "format_version": 1,
        "task": "reid",
        "model": {"name": "baseline", "channels": 512, "num_identities": 0, "arguments": {}},
        "backbone": {"name": "resnet18", "last_stride": last_stride},
        "image_size": [64, 32],
    }
    (directory / "config.json").write_text(json.dumps(config))


@pytest.mark.parametrize("last_stride", [1, 2])
def test_a_released_resnet_run_gives_the_same_embeddings(tmp_path, last_stride):
    create_released_run(tmp_path, last_stride)
    images = torch.linspace(0, 999, 3 * 64 * 32).sin().abs().view(1, 3, 64, 32)
    embedding = reid.load(tmp_path, device="cpu").model.embed(images)[0, ::100]
    assert embedding.tolist() == pytest.approx(RELEASED_EMBEDDINGS[last_stride], abs=1e-3)


def test_a_repository_trains_with_its_own_preprocessing_and_is_not_needed_again(
    model_repository, image_directory, tmp_path
):
    repository = shutil.copytree(model_repository, tmp_path / "repository")
    settings = {"backbone": f"local-dir:{repository}", "epochs": 1, "batch_size": 16}
    trained = reid.train(image_directory / "train", tmp_path / "run", **settings)
    shutil.rmtree(repository)
    loaded = reid.load(tmp_path / "run")
    assert loaded.image_size == (32, 16)
    assert loaded.compute_digest() == trained.compute_digest()
    query = image_directory / "query"
    assert_close(loaded.embed(query).x, trained.embed(query).x)


def test_an_imported_backbone_equals_timm(model_repository, image_run, image_directory):
    reference = timm.create_model(f"local-dir:{model_repository}", pretrained=True, num_classes=0)
    images = torch.stack(list(PersonImages(image_directory / "query", (32, 16)))) / 255
    expected = reference.eval()((images - 0.25) / 2)
    actual = reid.load(image_run).embed(image_directory / "query").x
    assert_close(actual, expected, atol=1e-4, rtol=1e-4)


def test_image_size_overrides_the_size_of_a_transformer(model_repository):
    backbone = TimmBackbone(f"local-dir:{model_repository}", "imagenet", image_size=[16, 48])
    assert backbone(torch.rand(2, 3, 16, 48)).shape == (2, backbone.out_channels)


def test_only_resnets_default_to_the_size_of_person_crops():
    assert get_reid_recipe().image_size == [128, 64]
    assert get_reid_recipe(backbone="test_vit").image_size is None


def test_only_pretrained_backbones_other_than_resnets_default_to_a_low_lr():
    transformer = "vit_small_patch14_dinov2"
    assert get_reid_recipe(backbone=transformer).lr == 1e-4
    assert get_reid_recipe(backbone=transformer, weights=None).lr == 1e-3
    assert get_reid_recipe({"lr": 0.01}, backbone=transformer).lr == 0.01
    assert get_reid_recipe(backbone="resnet50").lr == get_reid_recipe().lr == 1e-3


def test_weights_load_strictly_from_a_file(tmp_path):
    state = timm.create_model("test_resnet").state_dict()
    path = tmp_path / "weights.safetensors"
    save_file(state, path)
    assert TimmBackbone("test_resnet", path).network.conv1[0].weight.equal(state["conv1.0.weight"])
    del state["bn1.weight"]
    save_file(state, path)
    with pytest.raises(InputError, match="cannot load weights"):
        TimmBackbone("test_resnet", path)


@pytest.mark.parametrize("key", ["name", "weights", "arguments"])
def test_a_stored_config_cannot_name_a_file(image_run, model_repository, tmp_path, key):
    run = shutil.copytree(image_run, tmp_path / "run")
    config = json.loads((run / "config.json").read_text())
    weights = str(model_repository / "model.safetensors")
    values = {
        "name": f"local-dir:{model_repository}",
        "weights": weights,
        "arguments": config["backbone"]["arguments"] | {"checkpoint_path": weights},
    }
    config["backbone"][key] = values[key]
    (run / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match=r"config\.json"):
        reid.load(run)


def test_without_timm_only_images_fail(embeddings, image_directory, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    assert reid.train(embeddings[1], tmp_path / "head", epochs=1).run.finished
    with pytest.raises(InputError, match="timm extra"):
        reid.train(image_directory, tmp_path / "images")


def test_bfloat16_gradients_are_zero_where_the_kernel_covers_only_padding():
    backbone = ResNet()
    with torch.autocast("cpu", torch.bfloat16):
        backbone(torch.rand(16, 3, 16, 8)).float().square().mean().backward()
    gradient = backbone.network.layer3[0].conv1.weight.grad  # Its input is one pixel wide.
    assert gradient[..., 1].any() and not gradient[..., ::2].any()
