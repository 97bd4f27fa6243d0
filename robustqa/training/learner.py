"""A task says what to learn, and a learner turns its rows into updates. --learner names a subclass."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from robustqa.cli import scripts_folder
from robustqa.data.batches import Batch, cut_into_pieces
from robustqa.errors import UserError
from robustqa.models.hardware import Hardware
from robustqa.models.packing import packs
from robustqa.models.surgery import weight_depths
from robustqa.plugins import load_plugin
from robustqa.results.metrics import Scores
from robustqa.settings import TrainSettings
from robustqa.training.state import seed_step

# The mean over a batch's rows, or named terms that add up to it. If it is a torch module, its parameters train too.
Loss = Callable[[PreTrainedModel, Batch], Tensor | Mapping[str, Tensor]]


@dataclass(frozen=True)
class Validation:
    score: float  # the checkpoint with the highest is kept
    scalars: dict[str, float]  # by TensorBoard tag; the first is the headline
    keep: Callable[[Path], None]  # writes the model, as it is now, into this run folder
    texts: dict[str, str] = field(default_factory=dict)
    scores: Scores | None = None
    shared: dict[str, float] = field(default_factory=dict)  # scores by the tags that all systems share, such as dev/F1


@dataclass(frozen=True)
class Task:
    rows: Callable[[int], np.ndarray]  # the rows that an epoch trains on
    lengths: np.ndarray  # of each row, in tokens
    collate: Callable[[np.ndarray, int], Batch]  # some rows, at a step
    loss: Loss
    validate: Callable[[PreTrainedModel], Validation]
    weights: np.ndarray | None = None  # how many terms each row adds to the loss's mean, if not one
    dataset: np.ndarray | None = None  # the number of each row's dataset, if the task has several
    loss_tag: str = "train/NLL"
    in_order: bool = False  # an epoch's rows come shuffled already, in an order that matters

    def shuffled_rows(self, epoch: int, seed: int) -> np.ndarray:
        """An epoch's rows in the order of training. It depends on the seed alone, never on the hardware."""
        rows = self.rows(epoch)
        return rows if self.in_order else np.random.default_rng([seed, epoch]).permutation(rows)

    @property
    def has_own_loss(self) -> bool:
        return is_plugin(self.loss)


def is_plugin(thing: object) -> bool:
    """Whether this comes from a file of the user's, and not from the package or the script that is running."""
    return getattr(thing, "__module__", "").partition(".")[0] not in ("robustqa", "__main__")


def from_train_script(name: str) -> Callable[..., Any]:
    """The package has no copy of train.py's functions. A script that brings none of its own runs those very ones."""
    function = load_plugin(f"{scripts_folder() / 'train.py'}:{name}")
    return lambda *given: function(*given)  # so that `is_plugin` does not take it for a user's


def in_batches(rows: np.ndarray, size: int) -> list[np.ndarray]:
    return [rows[low : low + size] for low in range(0, len(rows), size)]


@dataclass(eq=False)
class Learner:
    """The loop calls it for each step, and sees to resuming, evaluating and TensorBoard itself."""

    model: PreTrainedModel
    task: Task
    settings: TrainSettings
    hardware: Hardware
    layer_decay: float | None = field(default=None, kw_only=True)  # each block's rate, as a share of the next one's

    def __post_init__(self) -> None:
        self.functions: dict[str, Callable[..., Any]] = {}  # the script's `epoch`, `step` and `scored_weights`
        self.memory = nn.Module()  # whatever is registered here as a buffer resumes with the run
        own = [self.task.loss] if isinstance(self.task.loss, nn.Module) else []
        self.modules = nn.ModuleList([self.model, *own, self.memory]).to(self.hardware.device)
        self.parameters = [parameter for parameter in self.modules.parameters() if parameter.requires_grad]
        if not self.parameters:
            raise UserError("Every weight is frozen, so there is nothing to train.")
        self.scaler = self.hardware.scaler()
        self.terms: dict[str, Tensor] = {}  # of the latest batch, if the loss names its terms
        # A piece touches few of the word embeddings, and a CPU would spend a while on zeros for the rest.
        embeddings: Any = self.model.get_input_embeddings()
        embeddings.sparse = self.hardware.device.type == "cpu" and not self.hardware.compile
        self._vocabulary = list(embeddings.parameters())
        self._weights = np.ones(len(self.task.lengths)) if self.task.weights is None else self.task.weights
        self._most_tokens = self.settings.batch_size * int(self.task.lengths.max())  # what accumulation promises

    # A subclass overrides any of these five. Three of them call the script's function of the same name.

    def epoch(self, number: int) -> Iterable[np.ndarray]:
        """The rows of each step in this epoch. They must depend on the seed and the number alone."""
        return self._function("epoch")(self, number)

    def rates(self) -> Mapping[nn.Module, float]:
        """The modules that learn at another rate than --lr. The schedule applies to them too."""
        return {}

    def step(self, rows: np.ndarray, number: int, lr: float) -> Tensor:
        """Learn from the rows, and return their loss."""
        return self._function("step")(self, rows, number, lr)

    def make_optimizer(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        settings = self.settings
        return torch.optim.AdamW(
            groups, settings.lr, (0.9, settings.beta2), weight_decay=settings.weight_decay, fused=True
        )

    def scored_weights(self) -> Iterable[Tensor]:
        """The values that `parameters` have while the model is scored and saved, such as their moving means."""
        return self._function("scored_weights")(self)

    # It builds on the rest.

    def compute_gradients(self, rows: np.ndarray, step: int) -> Tensor:
        """Leave the gradient of the whole batch's mean loss in every process, and return that loss."""
        hardware, lengths = self.hardware, self.task.lengths
        ours = rows[np.argsort(-lengths[rows], kind="stable")][hardware.rank :: hardware.processes]
        self.modules.train()
        while True:
            seed_step(self.settings.seed, step, hardware.rank)
            self.modules.zero_grad()
            total, self.terms = torch.zeros((), device=hardware.device), {}
            budget = min(hardware.piece_tokens, self._most_tokens)
            try:
                for piece in cut_into_pieces(ours, lengths, budget, packs(self.model)):
                    total += self._backward(piece, step, float(self._weights[piece].sum() / self._weights[rows].sum()))
                break
            except (RuntimeError, MemoryError) as error:
                hardware.shrink_pieces(error, len(piece), int(lengths[piece].sum()))
        for weight in self._vocabulary:
            if weight.grad is not None and weight.grad.is_sparse:
                weight.grad = weight.grad.coalesce().to_dense()
        if hardware.processes > 1:
            for parameter in self.parameters:
                parameter.grad = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
            hardware.add_up([total, *(parameter.grad for parameter in self.parameters if parameter.grad is not None)])
            if self.task.has_own_loss:  # a process that got no row does not know the terms' names
                ours_by_name, self.terms = [(name, term.cpu()) for name, term in self.terms.items()], {}
                self._add_terms(hardware.gather(ours_by_name))
        return total

    def update(self, lr: float) -> None:
        """One step of the optimiser, on the gradients that `compute_gradients` left."""
        for group, share in zip(self.optimizer.param_groups, self._groups, strict=True):
            group["lr"] = lr * share
        if self.settings.max_grad_norm:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.parameters, self.settings.max_grad_norm)
        self.scaler.step(self.optimizer)
        self.scaler.update()

    @contextmanager
    def scoring(self) -> Iterator[None]:
        """Within this block, the model has the weights that are to be scored, and no dropout."""
        self.modules.eval()
        self.optimizer.zero_grad()
        pairs = zip(self.parameters, self.scored_weights(), strict=True)
        changes = [(weight, weight.detach().clone(), new) for weight, new in pairs if new is not weight]
        try:
            for weight, _, new in changes:
                weight.detach().copy_(new.detach())
            yield
        finally:
            for weight, old, _ in changes:
                weight.detach().copy_(old)

    @cached_property
    def optimizer(self) -> torch.optim.Optimizer:
        return self.make_optimizer([{"params": parameters} for parameters in self._groups.values()])

    @cached_property
    def steps(self) -> list[tuple[np.ndarray, bool]]:
        """The rows of every step, and whether it ends an epoch."""
        epochs = ([np.asarray(rows) for rows in self.epoch(number)] for number in range(self.settings.num_epochs))
        steps = ((rows, at == len(epoch)) for epoch in epochs for at, rows in enumerate(epoch, 1))
        chosen = list(islice(steps, self.settings.max_steps))
        if not chosen or not all(len(rows) for rows, _ in chosen):
            raise UserError(f"{type(self).__name__}.epoch must give at least one step, and some rows for each.")
        return chosen

    @torch.no_grad()
    def is_finite(self) -> bool:
        return bool(torch.stack([parameter.sum() for parameter in self.parameters]).isfinite().all())

    @cached_property
    def _groups(self) -> dict[float, list[nn.Parameter]]:
        """The parameters, by their rate as a share of --lr."""
        shares: dict[nn.Parameter, float] = {}
        if self.layer_decay is not None:
            shares = {parameter: self.layer_decay**depth for parameter, depth in weight_depths(self.model).items()}
        head_lr, encoder = self.settings.head_lr, self.model.base_model
        head = {} if head_lr is None else {part: head_lr for part in self.model.children() if part is not encoder}
        for module, rate in {**head, **self.rates()}.items():
            if not self.settings.lr:
                raise UserError("A module's own rate follows the schedule of --lr, so --lr must be above 0.")
            shares |= dict.fromkeys(module.parameters(), rate / self.settings.lr)
        groups: dict[float, list[nn.Parameter]] = {}
        for parameter in self.parameters:
            groups.setdefault(shares.get(parameter, 1.0), []).append(parameter)
        return groups

    def _function(self, name: str) -> Callable[..., Any]:
        if name not in self.functions:
            self.functions[name] = from_train_script(name)
        return self.functions[name]

    def _backward(self, piece: np.ndarray, step: int, share: float) -> Tensor:
        batch = replace(self.task.collate(piece, step), step=step, total_steps=len(self.steps))
        with self.hardware.autocast():
            result = self.task.loss(self.model, batch.to(self.hardware.device))
        terms = dict(result) if isinstance(result, Mapping) else {"": result}
        if not terms or not all(isinstance(term, Tensor) and term.numel() == 1 for term in terms.values()):
            raise UserError("The loss must return a tensor with one number, or a dict of those. Take a mean.")
        loss = torch.stack([term.float().reshape(()) for term in terms.values()]).sum() * share
        self.scaler.scale(loss).backward()
        self._add_terms((name, term.detach() * share) for name, term in terms.items() if name)
        return loss.detach()

    def _add_terms(self, terms: Iterable[tuple[str, Tensor]]) -> None:
        for name, term in terms:
            self.terms[name] = term + self.terms.get(name, 0)
