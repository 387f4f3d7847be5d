import sys

import pytest

from pyg_skeleton import InputError, get_recipe


def test_arguments_override_the_file_which_overrides_the_defaults(tmp_path):
    (tmp_path / "r.yaml").write_text("lr: 1e-2\nepochs: 3\nnetwork: {taps: 3}")
    recipe = get_recipe(tmp_path / "r.yaml", steps=7, network={"widths": [4]})
    assert (recipe.lr, recipe.epochs, recipe.steps) == (0.01, None, 7)
    assert (recipe.network.taps, recipe.network.widths) == (3, [4])
    assert recipe.augment == get_recipe().augment
    assert get_recipe(recipe) == recipe


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epoch: 3", "epoch"),
        ("lr: fast", "lr"),
        ("batch_size: 0", "batch_size must be positive"),
        ("network: {class_path: this.Zen}", "cannot name code"),
        ("augment: [{class_path: this.Zen}]", "augment"),
        ("- a list", "key: value"),
    ],
)
def test_invalid_recipe_is_an_input_error(tmp_path, text, message):
    (tmp_path / "r.yaml").write_text(text)
    with pytest.raises(InputError, match=rf"(?s)r\.yaml.*{message}"):
        get_recipe(tmp_path / "r.yaml")
    assert "this" not in sys.modules
