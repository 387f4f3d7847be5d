"""Looking up estimators by name. A run stores only the name, so it cannot refer to other code."""

from pyg_skeleton.errors import InputError, check_choice
from pyg_skeleton.video.estimators.base import PoseEstimator
from pyg_skeleton.video.estimators.mediapipe import MediaPipeEstimator
from pyg_skeleton.video.estimators.vitpose import VitPoseEstimator

_estimators: dict[str, type[PoseEstimator]] = {
    "vitpose": VitPoseEstimator,
    "mediapipe": MediaPipeEstimator,
}


def register_estimator(name: str, estimator_class: type[PoseEstimator]) -> None:
    """Makes a subclass of :class:`PoseEstimator` available as ``estimator=name``."""
    if not (isinstance(estimator_class, type) and issubclass(estimator_class, PoseEstimator)):
        raise InputError(f"estimator_class must subclass PoseEstimator, got {estimator_class!r}")
    _estimators[name.lower()] = estimator_class


def get_estimator_version(name: str | None) -> tuple[str, int] | None:
    """The class name and version of an estimator, or None if ``name`` is not registered."""
    estimator_class = _estimators.get((name or "").lower())
    return (estimator_class.__qualname__, estimator_class.version) if estimator_class else None


def get_estimator_class(name: str | None) -> type[PoseEstimator]:
    if name is None:
        raise InputError(
            "a video needs a pose estimator; set estimator (--estimator) to vitpose, or to "
            "mediapipe, which sends usage metrics to Google"
        )
    check_choice("estimator", name.lower(), _estimators)
    return _estimators[name.lower()]
