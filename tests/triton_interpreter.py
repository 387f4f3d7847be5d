"""A pytest plugin that lets the Triton kernels run without a GPU. It must precede Triton's import."""

import os

import torch

os.environ["PYG_SKELETON_EXPERIMENTAL_CUDA"] = "1"
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
