"""Hooks into the training loop."""

from dataclasses import dataclass, field

from pyg_skeleton.training import distributed
from pyg_skeleton.training.history import MetricHistory
from pyg_skeleton.training.objective import Objective
from pyg_skeleton.training.run import RunDirectory


@dataclass
class TrainingState:
    """What a :class:`Callback` receives.

    Attributes:
        objective: The module being trained. Its ``model`` attribute is the network.
        run: The run directory. ``run.path`` is its path.
        epoch: The number of completed epochs, including those before resuming.
        num_epochs: The number of epochs in the whole run.
    """

    objective: Objective
    run: RunDirectory
    epoch: int
    num_epochs: int
    _history: MetricHistory = field(repr=False)

    @property
    def history(self) -> list[dict[str, float]]:
        """The rows of ``log.csv``, one per completed epoch. Reading it waits for the device."""
        return self._history.read_rows()

    @property
    def is_main_process(self) -> bool:
        """Whether this is the process that should write files and print."""
        return distributed.is_main_process()


class Callback:
    """The base class of training callbacks. Override any of its methods.

    Callbacks run in the order given, in every process of a distributed run. An exception
    interrupts training, which can then be resumed from the last checkpoint.
    """

    def on_train_start(self, state: TrainingState) -> None:
        """Called before the first epoch, after any checkpoint has been restored."""

    def on_epoch_end(self, state: TrainingState) -> None:
        """Called after each epoch, and after its validation and checkpoint if it has them."""

    def on_train_end(self, state: TrainingState) -> None:
        """Called after the last epoch, with the model in evaluation mode."""


class PlotCurves(Callback):
    """Writes ``curves.png`` into the run directory when training ends."""

    def on_train_end(self, state: TrainingState) -> None:
        if state.is_main_process:
            from pyg_skeleton.viz import draw_curves  # Loading a run must not import matplotlib.

            draw_curves(state.history, state.run.get_file("curves.png"))
