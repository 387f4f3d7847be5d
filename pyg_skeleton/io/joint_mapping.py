"""Matching a recording's joints to a layout."""

from pyg_skeleton.errors import InputError
from pyg_skeleton.io.recording import Recording
from pyg_skeleton.layout import Layout, builtin_layouts, get_layout


def resolve_layout(
    recording: Recording, requested_layout: Layout | None
) -> tuple[Layout, list[int] | slice]:
    """The clip's layout, and the indices of its joints in the recording."""
    num_joints = recording.x.shape[1]
    file_layout = _infer_file_layout(recording, requested_layout)
    if requested_layout:
        file_joints = (recording.joints or file_layout.joints) if file_layout else None
        requested_layout = requested_layout.bind_joints(file_joints)
    if file_layout is None:
        if requested_layout is None:
            names = [layout.name for layout in builtin_layouts() if layout.num_joints == num_joints]
            choices = ", ".join([*names, "a layout file"])
            raise InputError(f"the file has {num_joints} unnamed joints; set layout to: {choices}")
        if requested_layout.num_joints != num_joints:
            raise InputError(
                f"the file has {num_joints} joints, but layout is {requested_layout}; set layout "
                "to that of the data"
            )
        return requested_layout, slice(None)

    layout = requested_layout or file_layout
    joint_names = recording.joints or file_layout.joints
    if len(joint_names) != num_joints:
        raise InputError(f"the poses have {num_joints} joints, but the file declares {file_layout}")
    if layout.joints == tuple(joint_names):
        return layout, slice(None)
    joint_indices = layout.places_in(joint_names, file_layout)
    if num_joints > layout.num_joints:
        num_dropped = num_joints - layout.num_joints
        recording.notes[f"joints dropped that are not in layout {layout.name}"] += num_dropped
    return layout, joint_indices


def _infer_file_layout(recording: Recording, requested_layout: Layout | None) -> Layout | None:
    if recording.layout:
        return get_layout(recording.layout)
    if recording.joints is not None:
        joints = Layout(recording.format or "the file", recording.joints, mirror=()).joints
        for layout in builtin_layouts():
            if layout.num_joints == recording.x.shape[1] and not layout.missing_from(joints):
                return layout
        return Layout(recording.format.partition(" ")[0].lower(), joints)
    if recording.usual_layout and (
        requested_layout is None or requested_layout in builtin_layouts()
    ):
        return get_layout(recording.usual_layout)
    return None
