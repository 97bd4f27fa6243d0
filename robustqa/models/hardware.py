"""Where and how a model runs: device, precision, the size of a piece of work, and the other processes."""

import copy
import ctypes
import gc
import logging
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from accelerate import PartialState
from accelerate.utils import broadcast_object_list, gather_object
from transformers import PreTrainedModel

from robustqa.errors import UserError, first_line, is_out_of_memory
from robustqa.models.forward import add_needs, runs
from robustqa.models.kernels import CheapDropout, has_bf16
from robustqa.models.packing import PACKABLE, enable_packing, packs
from robustqa.settings import GC_THRESHOLD_AT_START

log = logging.getLogger(__name__)
T = TypeVar("T")

HALF_PRECISIONS = {"bf16": torch.bfloat16, "fp16": torch.float16}
# A CPU is fastest on pieces that fit its cache; a GPU on the whole batch.
PIECE_TOKENS = {"cpu": 1536, "mps": 8192, "cuda": 16384}


@dataclass
class Hardware:
    device: torch.device
    precision: str
    piece_tokens: int  # the most tokens in one forward pass; shrinks when memory runs out
    compile: bool = False
    rank: int = 0
    processes: int = 1

    @property
    def is_main(self) -> bool:
        """Whether this is the one process that writes."""
        return self.rank == 0

    def __str__(self) -> str:
        group = f", {self.processes} processes" if self.processes > 1 else ""
        return f"{self.device.type} in {self.precision}{group}"

    def prepare(self, model: PreTrainedModel) -> PreTrainedModel:
        """Move the model here, and switch on the fast paths. None of them changes the mathematics."""
        enable_packing(model)
        for module in model.modules():
            if type(module) is torch.nn.Dropout:
                module.__class__ = CheapDropout
        if self.device.type not in ("cpu", "cuda") and not packs(model):
            model.set_attn_implementation("eager")  # MPS's fused attention refuses dropout without gradients
        torch.nn.Module.to(model, self.device)
        if self.precision in HALF_PRECISIONS:
            _keep_head_in_fp32(model)
            with self.autocast():  # the first DeBERTa's mask overflows here, for one
                if model.config.model_type not in PACKABLE and not runs(model, 15):
                    log.warning(f"A {model.config.model_type} encoder fails in half precision, so it runs in fp32.")
                    add_needs(model, fp32=True)
        return self._compiled(model)

    def copy(self, model: PreTrainedModel) -> PreTrainedModel:
        """A copy of a prepared model. A plain copy would no longer be compiled."""
        return self._compiled(copy.deepcopy(model))

    def _compiled(self, model: PreTrainedModel) -> PreTrainedModel:
        if self.compile:
            model.base_model.compile(dynamic=True)
        return model

    def autocast(self) -> AbstractContextManager[Any]:
        half = HALF_PRECISIONS.get(self.precision)
        return torch.autocast(self.device.type, half) if half else nullcontext()

    def scaler(self) -> torch.amp.GradScaler:
        """Keeps fp16's gradients in range, and does nothing at other precisions."""
        # From torch's default scale the first steps overflow and are skipped, which a short fine-tune would feel.
        scaler = torch.amp.GradScaler(self.device.type, init_scale=2.0**10, enabled=self.precision == "fp16")
        scaler.scale(torch.zeros((), device=self.device))  # sets it up, even in a process that gets no row
        return scaler

    def shrink_pieces(self, error: Exception, rows: int, tokens: int) -> None:
        """Halve the pieces after one of this size ran out of memory. Any other error is raised again."""
        if not is_out_of_memory(error):
            raise error
        if rows == 1:
            raise UserError(
                "Out of memory with one window at a time, so a smaller --batch-size would not help. "
                "Close other programs, lower --max-length or use --device cpu: each keeps the effective batch."
            ) from None
        self.piece_tokens = max(1, min(self.piece_tokens, tokens) // 2)
        log.warning(f"Out of memory: going on with --piece-tokens {self.piece_tokens}. The effective batch is kept.")

    def share(self, value: T) -> T:
        """The main process's value, in every process."""
        return broadcast_object_list([value])[0] if self.processes > 1 else value

    def gather(self, values: list[T]) -> list[T]:
        return gather_object(values) if self.processes > 1 else values

    def add_up(self, tensors: Iterable[torch.Tensor]) -> None:
        """Replace each tensor by its sum over the processes."""
        if self.processes > 1:
            for transfer in [torch.distributed.all_reduce(tensor, async_op=True) for tensor in tensors]:
                transfer.wait()


def choose_hardware(
    device: str = "auto", precision: str = "auto", piece_tokens: int | None = None, compile: bool = False
) -> Hardware:
    """The best device there is, joining the other processes if torchrun or accelerate started this one."""
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if os.environ.get("ACCELERATE_USE_CPU", "").lower() == "true" and device == "auto":
        device = "cpu"
    kind = next(name for name in available if available[name]) if device == "auto" else device
    if kind not in available or precision not in ("auto", "fp32", *HALF_PRECISIONS):
        raise UserError(f"{device!r} in {precision!r}: choose cuda, mps or cpu, in fp32, bf16 or fp16, or auto.")
    if not available[kind]:
        raise UserError(f"This torch sees no {kind} device. Leave --device out to use the best one there is.")
    if precision == "auto":
        precision = _best_precision(kind)
    if kind == "cpu" and device == "auto" and _has_nvidia_card():
        cause = "its driver does not suit this torch" if torch.version.cuda else "this torch is built without CUDA"
        log.warning(f"The NVIDIA card is unused: {cause}. pytorch.org has the right build; --device cpu hides this.")
    if kind == "cpu":
        _spare_cpu_memory()
    if gc.get_threshold()[0] == GC_THRESHOLD_AT_START:  # a script's imports are over, and what they made stays
        gc.freeze()
        gc.set_threshold(700)
    hardware = Hardware(torch.device(kind), precision, piece_tokens or PIECE_TOKENS[kind], compile)
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        group = PartialState(cpu=kind == "cpu")
        hardware.device, hardware.rank, hardware.processes = group.device, group.process_index, group.num_processes
    if compile:
        _try_compiling(hardware.device)
    return hardware


def _try_compiling(device: torch.device) -> None:
    """torch compiles at a model's first batch, and only then would it find that the machine has no compiler."""
    try:
        torch.compile(lambda values: values + 1)(torch.zeros(2, device=device))
    except Exception as error:  # each back end has errors of its own
        cause = first_line(getattr(error, "inner_exception", error))
        raise UserError(f"--compile does not work here ({cause}). Install a C++ compiler, or leave it out.") from error


def _has_nvidia_card() -> bool:
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if hidden or not shutil.which("nvidia-smi"):
        return False
    return subprocess.run(["nvidia-smi", "-L"], capture_output=True).stdout.startswith(b"GPU")


def _best_precision(kind: str) -> str:
    if kind == "cuda":
        return "bf16" if torch.cuda.get_device_capability()[0] >= 8 else "fp16"
    if kind == "cpu" and has_bf16():
        log.info("This CPU has bf16 instructions, so matrix products use them. --precision fp32 turns that off.")
        return "bf16"
    return "fp32"


class _Fp32Linear(torch.nn.Linear):
    def forward(self, states: torch.Tensor) -> torch.Tensor:
        with torch.autocast(states.device.type, enabled=False):
            return super().forward(states.float())


def _keep_head_in_fp32(model: PreTrainedModel) -> None:
    """In bf16 a logit near 10 is rounded to a sixteenth, and spans that differ would tie."""
    spared = {*model.base_model.modules(), model.get_output_embeddings()}  # TAPT's last layer is too wide for fp32
    for module in model.modules():
        if type(module) is torch.nn.Linear and module not in spared:
            module.__class__ = _Fp32Linear


def _spare_cpu_memory() -> None:
    # oneDNN and torch each keep the kernels for 1,024 shapes, which is 0.8 GB. A micro-batch needs about 60.
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):  # they are read at the first product
        os.environ.setdefault(name, "64")
    # glibc hands large freed blocks back to the kernel, and each step would then fault all its pages in again.
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 2**28)
        libc.mallopt(trim_threshold, 2**30)
