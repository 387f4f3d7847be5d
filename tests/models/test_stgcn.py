import torch
from torch.testing import assert_close

from benchmarks.dense.stgcn import DenseSTGCN
from pyg_skeleton import get_layout
from pyg_skeleton.action.interop.importing.architecture import build_imported_model
from pyg_skeleton.action.interop.importing.weights import convert_checkpoint
from pyg_skeleton.models import STGCN
from tests.support import build_batch_from_dense, perturb_parameters


def test_the_default_is_the_papers_network():
    weights = sum(
        p.numel() for name, p in STGCN("ntu", 3, 60).named_parameters() if "graph" not in name
    )
    assert weights + 10 * 3 * 25 * 25 == 3_098_832


def test_a_training_step_equals_the_dense_networks():
    layout = get_layout("ntu")
    dense = perturb_parameters(DenseSTGCN(layout.adjacency(), 3, 7, widths=(8, 8, 128)))
    dense.A = layout.adjacency()

    def convert_to_ours(state):
        state = {name: value.float() for name, value in state.items() if "num_batches" not in name}
        return build_imported_model(convert_checkpoint(state), layout, 3, 2, ["joint"]).double()

    ours, x = convert_to_ours(dense.state_dict()), torch.randn(4, 3, 18, 25, 2)
    x[0, ..., 1] = 0
    for model, clips in [(dense.double(), x.double()), (ours, build_batch_from_dense(x, layout))]:
        torch.nn.functional.cross_entropy(model(clips), torch.arange(4)).backward()
        torch.optim.SGD(model.parameters(), lr=1).step()
    assert_close(
        ours.state_dict(),
        convert_to_ours(dense.state_dict()).state_dict()
        | {name: value for name, value in ours.state_dict().items() if "num_batches" in name},
        atol=1e-5,
        rtol=1e-5,
    )
