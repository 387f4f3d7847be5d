"""A model's result for one clip, for each task."""

from dataclasses import dataclass
from typing import Any

from pyg_skeleton.action.inference.unknown import UnknownReason
from pyg_skeleton.action.tasks import Multilabel, Regression, Task
from pyg_skeleton.action.tasks.multilabel import THRESHOLD
from pyg_skeleton.errors import InputError


@dataclass(frozen=True)
class Prediction:
    """A model's prediction for one clip.

    Attributes:
        sample_id: The clip's id, or its path.
        scores: The probability of every class, in the order of the model's classes.
        person: The person's name, or ``None`` for a prediction on the whole clip.
        unknown: ``still`` if the clip has far less motion than the training clips of
            :attr:`label`, ``unfamiliar`` if it is otherwise unlike them, or else ``None``.
    """

    sample_id: str
    scores: dict[str, float]
    person: str | None = None
    unknown: UnknownReason | None = None

    @property
    def is_unknown(self) -> bool:
        """Whether the clip is probably none of the classes, so that :attr:`label` is a guess."""
        return self.unknown is not None

    @property
    def label(self) -> str:
        """The most probable class."""
        return self.top(1)[0][0]

    @property
    def probability(self) -> float:
        """The probability of :attr:`label`."""
        return self.top(1)[0][1]

    def top(self, k: int = 5) -> list[tuple[str, float]]:
        """Return the most probable classes with their probabilities, in descending order.

        Args:
            k: The number of classes. (default: ``5``)
        """
        return sorted(self.scores.items(), key=lambda item: -item[1])[:k]

    def to_record(self, top: int) -> dict[str, Any]:
        # The JSON object of `pyg-skeleton predict`.
        return {
            **_get_source(self),
            "label": self.label,
            "probability": self.probability,
            **self._get_flags(),
            "top": self._list_entries(top),
            "scores": self.scores,
        }

    def to_rows(self, top: int) -> list[dict[str, Any]]:
        # The CSV rows of `pyg-skeleton predict`.
        entries = enumerate(self._list_entries(top), start=1)
        return [_get_source(self) | {"rank": i} | entry | self._get_flags() for i, entry in entries]

    def _list_entries(self, top: int) -> list[dict[str, Any]]:
        return [{"label": name, "probability": value} for name, value in self.top(top)]

    def _get_flags(self) -> dict[str, Any]:
        return {"is_unknown": self.is_unknown, "unknown": self.unknown}

    def __repr__(self) -> str:
        flag = f", unknown={self.unknown!r}" if self.unknown else ""
        return f"Prediction({self.sample_id!r}, {self.label!r}, {self.probability:.3f}{flag})"


class MultilabelPrediction(Prediction):
    """The prediction of a multi-label run. Its ``scores`` are independent probabilities."""

    @property
    def labels(self) -> list[str]:
        """The classes with a probability of at least 0.5, in descending order. It may be empty."""
        return [name for name, value in self.top(len(self.scores)) if value >= THRESHOLD]

    def to_record(self, top: int) -> dict[str, Any]:
        entries = self._list_entries(top)
        return {**_get_source(self), "labels": self.labels, "top": entries, "scores": self.scores}

    def _list_entries(self, top: int) -> list[dict[str, Any]]:
        entries = super()._list_entries(max(top, len(self.labels)))
        return [entry | {"is_present": entry["probability"] >= THRESHOLD} for entry in entries]

    def _get_flags(self) -> dict[str, Any]:
        return {}

    def __repr__(self) -> str:
        return f"MultilabelPrediction({self.sample_id!r}, {self.labels!r})"


@dataclass(frozen=True)
class RegressionPrediction:
    """The prediction of a regression run for one clip.

    Attributes:
        sample_id: The clip's id, or its path.
        values: The value of each target, in the units of the training data.
        person: The person's name, or ``None`` for a prediction on the whole clip.
    """

    sample_id: str
    values: dict[str, float]
    person: str | None = None

    @property
    def value(self) -> float:
        """The value of the run's only target."""
        if len(self.values) > 1:
            raise InputError(f"the run has the targets {', '.join(self.values)}; use values")
        return next(iter(self.values.values()))

    def to_record(self, top: int) -> dict[str, Any]:
        return {**_get_source(self), "values": self.values}

    def to_rows(self, top: int) -> list[dict[str, Any]]:
        items = self.values.items()
        return [_get_source(self) | {"target": name, "value": value} for name, value in items]


def create_prediction(
    task: Task, sample_id: str, outputs: list[float], unknown: UnknownReason | None
) -> Any:
    """Return the type of prediction that ``task`` has, from one row of its predictions."""
    values = dict(zip(task.class_names, outputs, strict=True))
    if isinstance(task, Regression):
        return RegressionPrediction(sample_id, values)
    prediction_class = MultilabelPrediction if isinstance(task, Multilabel) else Prediction
    return prediction_class(sample_id, values, unknown=unknown)


def _get_source(prediction: Prediction | RegressionPrediction) -> dict[str, Any]:
    return {"file": prediction.sample_id, "person": prediction.person}
