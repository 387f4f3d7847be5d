"""A script that converts a C3D file to an ``.npz`` file: ``c3d_worker.py INPUT OUTPUT``.

On a corrupt file, ezc3d may crash, loop forever or exhaust memory, so it runs in its own process.
The script does not import this package, which would import torch.
"""

import sys
from pathlib import Path

import numpy as np

# The POINT parameters that list a model's outputs, which are stored as points but are no positions.
QUANTITIES = ("ANGLES", "FORCES", "MOMENTS", "POWERS", "REACTIONS", "SCALARS")


def convert_c3d(input_path: str, output_path: str) -> None:
    import ezc3d

    _limit_resources(Path(input_path).stat().st_size)
    content = ezc3d.c3d(input_path)
    header = content["header"]
    parameters = content["parameters"]["POINT"]
    arrays = {
        "x": content["data"]["points"][:3].transpose(2, 1, 0).astype(np.float32),
        "fps": header["points"]["frame_rate"],
        "first_index": header["points"]["first_frame"],
        "num_analog_channels": header["analogs"]["size"],
    }
    for key in ("LABELS", "UNITS", *QUANTITIES):
        # After 255 values, a parameter continues in LABELS2, LABELS3 and so on.
        names = [
            name for name in (key, *(f"{key}{i}" for i in range(2, 257))) if name in parameters
        ]
        values = [str(value).strip() for name in names for value in parameters[name]["value"]]
        arrays[key] = np.array([value.encode(errors="replace").decode() for value in values], str)
    np.savez(output_path, **arrays)


def _limit_resources(num_bytes: int) -> None:
    if sys.platform == "linux":
        import resource

        limits = {
            resource.RLIMIT_AS: 2**30 + 100 * num_bytes,
            resource.RLIMIT_CPU: 3 + num_bytes // 2**19,
            resource.RLIMIT_CORE: 0,
        }
        for kind, limit in limits.items():
            hard_limit = resource.getrlimit(kind)[1]
            if hard_limit == resource.RLIM_INFINITY or limit < hard_limit:
                resource.setrlimit(kind, (limit, hard_limit))


if __name__ == "__main__":
    convert_c3d(*sys.argv[1:])
