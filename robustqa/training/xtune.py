"""xTune (Zheng et al., 2021): fine-tuning that asks for the same answer on an example and on its augmented view.

The loss is the span's cross-entropy + r1 * R1, the symmetric KL between the two. Stage 2 starts again from the
pretrained weights, trains on the views too, and on those adds r2 * R2, the KL from the model of stage 1.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from robustqa.data.batches import Batch, pair_batch, transfer
from robustqa.data.records import Example
from robustqa.data.tokens import PairTokenizer
from robustqa.data.windows import Windows, WindowSettings
from robustqa.errors import UserError
from robustqa.files.text import read_text
from robustqa.models.forward import MASKED, in_groups, span_logits, without_question
from robustqa.models.hardware import Hardware
from robustqa.models.loading import Loaded, Tokenizer, load_trained
from robustqa.models.packing import packs
from robustqa.models.sources import find_model
from robustqa.settings import XTuneSettings
from robustqa.storage import file_digest
from robustqa.training.learner import Task
from robustqa.training.losses import span_cross_entropy

SWITCH_RATE = 0.3  # of the words that the list has
_WORD = re.compile(r"\w+")


@dataclass(frozen=True)
class View:
    """A window with its augmentation."""

    ids: list[int]
    lead: int  # tokens before the passage
    place: np.ndarray  # for each position of the original window, its position here, or -1


Viewer = Callable[[int, np.random.Generator], View]  # from a window's number


def xtune_identity(settings: XTuneSettings) -> dict[str, Any]:
    """The settings, with the teacher and the word list known by their content."""
    teacher = settings.xtune_teacher and find_model(settings.xtune_teacher).digest
    words = settings.word_list and file_digest(Path(settings.word_list))
    known = {name: value for name, value in vars(settings).items() if name != "seed"}
    return known | {"xtune_teacher": teacher, "word_list": words}


def kl(target: Tensor, log_probabilities: Tensor) -> Tensor:
    """KL(sg target || the other), both as log-probabilities shaped [rows, 2, n], summed over start and end."""
    return (target.detach().exp() * (target.detach() - log_probabilities)).sum(dim=(1, 2))


def on_shared(logits: Tensor, positions: Tensor) -> Tensor:
    """Log-probabilities at `positions` ([rows, n], padded with -1), and last that of all other positions together."""
    everywhere = logits.log_softmax(-1)
    filled = torch.where(positions >= 0, positions, positions[:, :1])  # every row shares at least its [CLS]
    real, index = (positions >= 0)[:, None], filled[:, None].expand(-1, 2, -1)
    rest = everywhere.scatter(-1, index, MASKED).logsumexp(-1, keepdim=True)
    return torch.cat([everywhere.gather(-1, index).masked_fill(~real, MASKED), rest], dim=-1)


def example_consistency(first: Tensor, second: Tensor, first_positions: Tensor, second_positions: Tensor) -> Tensor:
    """R1, for each row."""
    ours, theirs = on_shared(first, first_positions), on_shared(second, second_positions)
    return kl(ours, theirs) + kl(theirs, ours)


@contextmanager
def embedding_noise(model: PreTrainedModel, batch: Batch, deviation: Tensor) -> Iterator[None]:
    """Add Gaussian noise to the word embeddings, with a standard deviation for each row, or one for all."""
    scale = deviation[:, None, None]
    if packs(model):
        repeats = transfer(torch.from_numpy(batch.lengths), deviation.device)
        scale = deviation.repeat_interleave(repeats, output_size=int(batch.lengths.sum()))[None, :, None]

    def add_noise(module: object, inputs: object, embedded: Any) -> Any:
        if isinstance(embedded, tuple):  # I-BERT's come with their scale
            return add_noise(module, inputs, embedded[0]), *embedded[1:]
        spare = embedded.shape[1] - scale.shape[1] if packs(model) else 0  # on a GPU, padding follows the last row
        return embedded + torch.nn.functional.pad(scale, (0, 0, 0, spare)) * torch.randn_like(embedded)

    hook = model.get_input_embeddings().register_forward_hook(add_noise)
    try:
        yield
    finally:
        hook.remove()


def _noisy_logits(model: PreTrainedModel, batch: Batch, deviation: Tensor) -> Tensor:
    if packs(model):
        with embedding_noise(model, batch, deviation):
            return span_logits(model, batch)

    # Other families lay out their rows in ways of their own, so the rows with noise run apart from those without.
    def with_one_deviation(rows: np.ndarray) -> Tensor:
        part = batch.select(rows)
        with embedding_noise(model, part, deviation[rows[:1]]):
            return span_logits(model, part)

    return in_groups(deviation.cpu().numpy(), with_one_deviation)


@dataclass(frozen=True)
class XTuneLoss:
    """A batch's first half is what is trained on, and its second half each row's counterpart."""

    settings: XTuneSettings
    teacher: PreTrainedModel | None = None

    def __call__(self, model: PreTrainedModel, batch: Batch) -> Tensor:
        is_view, half = batch.targets["is_view"], len(batch.lengths) // 2
        deviation = self.settings.embedding_noise if self.settings.xtune == "noise" else 0.0
        first, second = without_question(_noisy_logits(model, batch, deviation * is_view), batch).chunk(2)
        r1 = example_consistency(first, second, *batch.targets["shared"].chunk(2))
        loss = span_cross_entropy(first, batch) + self.settings.r1 * r1.mean()
        if self.teacher is None:
            return loss
        with torch.no_grad():
            taught = without_question(span_logits(self.teacher, batch.select(np.arange(half))), batch)
        return loss + self.settings.r2 * (kl(taught.log_softmax(-1), first.log_softmax(-1)) * is_view[:half]).mean()


def load_teacher(
    settings: XTuneSettings, student: Loaded, hardware: Hardware, passage_only: bool = False
) -> PreTrainedModel | None:
    if not settings.xtune_teacher:
        return None
    source = find_model(settings.xtune_teacher)
    if source.manifest.get("passage_only") and not passage_only:
        raise UserError("--xtune-teacher never learnt its logits for the question's tokens. Add --passage-only.")
    teacher = load_trained(source)
    if teacher.tokenizer.get_vocab() != student.tokenizer.get_vocab():
        raise UserError("--xtune-teacher has another vocabulary than --model. Name the run of stage 1.")
    return hardware.prepare(teacher.model)


def with_xtune(
    task: Task,
    examples: Sequence[Example],
    variants: Sequence[Example],
    windows: Windows,
    tokenizer: Tokenizer,
    limits: WindowSettings,
    loss: XTuneLoss,
) -> Task:
    """The QA task on `examples`, with each row paired. In stage 2, row n + i trains on a view of window i."""
    encoder, settings, count = PairTokenizer(tokenizer), loss.settings, len(windows)
    original = viewer = unchanged(windows)
    if settings.xtune == "paraphrase":
        viewer = paraphrased(windows, examples, variants, encoder, limits)
    elif settings.word_list:
        words = read_word_list(Path(settings.word_list))
        viewer = code_switched(windows, examples, words, encoder, limits)

    def rows(epoch: int) -> np.ndarray:
        chosen = task.rows(epoch)
        if loss.teacher is None:
            return chosen
        # Crops keep their order, so there each view follows its original.
        return np.stack([chosen, chosen + count], axis=int(task.in_order)).ravel()

    def collate(some: np.ndarray, step: int) -> Batch:
        pairs = []
        for row in some.tolist():
            rng = np.random.default_rng([settings.seed, step, row])
            pair = original(row % count, rng), viewer(row % count, rng)
            pairs.append(pair if row < count else pair[::-1])
        usual = task.collate(some % count, step)
        batch = _paired_batch(windows, pairs, usual.targets["span"].numpy(), some >= count)
        if "position_ids" in usual.inputs:  # a crop and its view have the same gap
            batch.inputs["position_ids"] = usual.inputs["position_ids"].repeat(2, 1)
        if "passage_start" in usual.targets:
            batch.targets["passage_start"] = torch.tensor([pair[side].lead for side in (0, 1) for pair in pairs])
        return batch

    return replace(task, rows=rows, lengths=np.tile(2 * task.lengths, 2), collate=collate, loss=loss)


def _paired_batch(
    windows: Windows, pairs: Sequence[tuple[View, View]], spans: np.ndarray, view_first: np.ndarray
) -> Batch:
    sides = [pair[side] for side in (0, 1) for pair in pairs]
    common = [np.flatnonzero((first.place >= 0) & (second.place >= 0)) for first, second in pairs] * 2
    shared = np.full((len(sides), max(map(len, common))), -1)
    for row, (side, positions) in enumerate(zip(sides, common, strict=True)):
        shared[row, : len(positions)] = side.place[positions]
    moved = np.array([first.place[span] for (first, _), span in zip(pairs, spans, strict=True)])
    null = np.array([[len(first.ids) - 1 if windows.template.null_is_last else 0] for first, _ in pairs])
    moved = np.where(moved.min(axis=1, keepdims=True) < 0, null, moved)  # the answer has been pushed out of the view
    targets = {"span": moved, "shared": shared, "is_view": np.concatenate([view_first, ~view_first])}
    return pair_batch(
        [side.ids for side in sides], np.array([side.lead for side in sides]), windows.template, **targets
    )


def _assemble(
    windows: Windows, row: int, question: Sequence[int], passage: Sequence[tuple[int, int]], limits: WindowSettings
) -> View:
    """`passage` pairs each token with its place in the window's passage, or -1. [CLS] and those tokens are shared."""
    template = windows.template
    start = [*template.before, *question[: limits.max_question_length], *template.between]
    passage = passage[: max(0, limits.max_length - len(start) - len(template.after))]
    ids = [*start, *(token for token, _ in passage), *template.after]
    place = np.full(windows.lengths[row], -1)
    place[windows.null[row]] = len(ids) - 1 if template.null_is_last else 0
    for position, (_, origin) in enumerate(passage, len(start)):
        if origin >= 0:
            place[windows.lead[row] + origin] = position
    return View(ids, len(start), place)


def unchanged(windows: Windows) -> Viewer:
    return lambda row, rng: View(windows.input_ids(row), int(windows.lead[row]), np.arange(windows.lengths[row]))


def split_rewordings(examples: Sequence[Example]) -> tuple[list[Example], list[Example]]:
    """The others, and the variants that ask in other words than their original."""
    asked = {example.key: example.question for example in examples if not example.variant_of}
    parts: tuple[list[Example], list[Example]] = [], []
    for item in examples:
        parts[bool(item.variant_of and item.question != asked.get((item.dataset, item.variant_of)))].append(item)
    return parts


def paraphrased(
    windows: Windows,
    examples: Sequence[Example],
    variants: Sequence[Example],
    encoder: PairTokenizer,
    limits: WindowSettings,
) -> Viewer:
    """The same passage tokens under another wording of the question, if it has one."""
    if not variants:
        raise UserError("--xtune paraphrase needs variants of the questions. Train on a folder that aug.py wrote.")
    tokens, wordings = encoder.tokenize([variant.question.strip() for variant in variants]), defaultdict(list)
    for variant, ids in zip(variants, np.split(tokens.ids, tokens.bounds[1:-1]), strict=True):
        wordings[variant.dataset, variant.variant_of].append(ids.tolist())

    def view(row: int, rng: np.random.Generator) -> View:
        if not (options := wordings.get(examples[windows.example[row]].key)):
            return unchanged(windows)(row, rng)
        ids = windows.passages.ids[windows.first[row] :][: windows.size[row]].tolist()
        return _assemble(
            windows, row, options[rng.integers(len(options))], list(zip(ids, range(len(ids)), strict=True)), limits
        )

    return view


def read_word_list(path: Path) -> dict[str, list[str]]:
    """A word and its translation on each line, as in the MUSE dictionaries."""
    found = defaultdict(list)
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if line.startswith("#"):
            continue
        columns = re.split(r"[\t,;]", line) if re.search(r"[\t,;]", line.strip()) else line.split(maxsplit=1)
        pair = [column.strip().strip('"') for column in columns[:2]]
        if len(pair) == 2 and all(pair):
            found[pair[0].lower()].append(pair[1])
        elif any(pair):
            raise UserError(f"{path}, line {number}: {line[:40]!r} is not a word and its translation.")
    if not found:
        raise UserError(f"{path} holds no words. Give each line a word and its translation.")
    return dict(found)


def code_switched(
    windows: Windows,
    examples: Sequence[Example],
    words: Mapping[str, list[str]],
    encoder: PairTokenizer,
    limits: WindowSettings,
) -> Viewer:
    """Some words of the question and of the passage are translated, but never those of the answer."""

    def translate(word: str, rng: np.random.Generator) -> str | None:
        options = words.get(word.lower())
        return options[rng.integers(len(options))] if options and rng.random() < SWITCH_RATE else None

    def view(row: int, rng: np.random.Generator) -> View:
        example, part = (
            examples[windows.example[row]],
            slice(windows.first[row], windows.first[row] + windows.size[row]),
        )
        ids, (starts, ends) = windows.passages.ids[part].tolist(), windows.passages.chars[part].T
        answer = example.training_answer
        low, high = (answer.start or 0, answer.end or 0) if answer else (0, 0)
        switched = [
            (inside[0], inside[-1] + 1, new)
            for word in _WORD.finditer(example.context, starts[0], ends.max())
            if (word.end() <= low or word.start() >= high)
            and (new := translate(word[0], rng))
            and len(inside := np.flatnonzero((starts >= word.start()) & (ends <= word.end()) & (starts < ends)))
        ]
        question = _WORD.sub(lambda word: translate(word[0], rng) or word[0], example.question.strip())
        tokens = encoder.tokenize([question, *(f" {new}" for _, _, new in switched)])
        asked, *replacements = (piece.tolist() for piece in np.split(tokens.ids, tokens.bounds[1:-1]))
        passage = list(zip(ids, range(len(ids)), strict=True))
        for (first, last, _), new_ids in reversed(list(zip(switched, replacements, strict=True))):
            passage[first:last] = [(token, -1) for token in new_ids]
        return _assemble(windows, row, asked, passage, limits)

    return view
