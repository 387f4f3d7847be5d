import json

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

from pyg_skeleton.reid import Embeddings, import_backbone


@pytest.fixture(scope="session")
def embeddings():
    """Synthetic queries and gallery: noisy points around 30 persons."""
    rng = np.random.default_rng(0)
    centers = rng.normal(size=(30, 16))

    def sample(images_per_person):
        person = np.arange(30).repeat(images_per_person)
        x = centers[person] + rng.normal(0, 0.8, (len(person), 16))
        return Embeddings.of(x, person=person, camera=rng.integers(3, size=len(person)))

    return sample(2), sample(8)


@pytest.fixture(scope="session")
def image_directory(tmp_path_factory):
    """Synthetic images: each person is a shirt color and a trouser color."""
    root = tmp_path_factory.mktemp("images")
    rng = np.random.default_rng(0)
    for person in range(12):
        colors = rng.integers(40, 215, (2, 1, 3)).repeat(16, 0).repeat(16, 1)
        for index in range(5):
            split = "train" if person < 8 else "gallery" if index else "query"
            path = root / split / f"=p{person}" / f"cam{index % 2}" / f"{index}.PNG"
            path.parent.mkdir(parents=True, exist_ok=True)
            pixels = colors + rng.integers(-20, 20, colors.shape)
            Image.fromarray(pixels.astype("uint8")).save(path)
    (root / "train/Thumbs.db").write_text("junk")
    return root


@pytest.fixture(scope="session")
def model_repository(tmp_path_factory):
    """A tiny random vision transformer, in the layout of a Hugging Face repository."""
    import timm

    directory = tmp_path_factory.mktemp("repository")
    arguments = {"img_size": [32, 16], "patch_size": 8, "depth": 1}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        state = timm.create_model("test_vit", **arguments).state_dict()
    save_file(state, directory / "model.safetensors")
    metadata = {"fixed_input_size": True, "mean": [0.25] * 3, "std": [2] * 3, "classifier": "head"}
    config = {"architecture": "test_vit", "model_args": arguments, "pretrained_cfg": metadata}
    (directory / "config.json").write_text(json.dumps(config))
    return directory


@pytest.fixture(scope="session")
def image_run(model_repository, tmp_path_factory):
    directory = tmp_path_factory.mktemp("image_run")
    import_backbone(f"local-dir:{model_repository}", directory)
    return directory
