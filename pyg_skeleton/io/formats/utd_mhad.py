"""UTD-MHAD's MATLAB files, with a ``d_skel`` array of shape ``[20, 3, T]``."""

import math
from pathlib import Path

import numpy as np

from pyg_skeleton.files import PARSE_ERRORS, convert_parse_errors
from pyg_skeleton.io.formats.arrays import parse_kinect_array
from pyg_skeleton.io.recording import Recording
from pyg_skeleton.io.validation import check_numeric, get_field
from pyg_skeleton.layout import Layout
from pyg_skeleton.limits import check_limit
from pyg_skeleton.recipes import Reading


def read_mat(path: Path, layout: Layout | None, options: Reading) -> Recording:
    from scipy.io.matlab import MatReadError, loadmat, whosmat

    # SciPy allocates any declared length, and raises UnboundLocalError for an unknown array class.
    error_types = (*PARSE_ERRORS, MatReadError, MemoryError, UnboundLocalError)
    with convert_parse_errors("MATLAB file", error_types):
        check_limit("bytes", sum(8 * math.prod(shape) for _, shape, _ in whosmat(path)))
        variables = loadmat(path, variable_names=["d_skel"])
    x = check_numeric("d_skel", get_field(variables, "d_skel", np.ndarray))
    return parse_kinect_array(x.reshape(20, 3, -1).transpose(2, 0, 1), layout="utd_mhad")
