"""A device that is not the CPU. It computes there, but refuses what a GPU would: mixed devices, numpy, and as MPS
does, float64 and attention's dropout without gradients. It cannot be taken out of a process again."""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

aten = torch.ops.aten
INDEXING = {aten.index.Tensor, aten.index_put_.default, aten.index_put.default, aten._index_put_impl_.default}


class Elsewhere(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        if values.dtype == torch.float64:
            raise TypeError("This device has no float64.")
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset(), "dtype": values.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, values.shape, device="fake:0", **layout)
        tensor.held = values
        return tensor

    def tolist(self):
        return self.held.tolist()

    def untyped_storage(self):  # this and the next tell tied weights apart when a model is saved
        return self.held.untyped_storage()

    def data_ptr(self):
        return self.held.data_ptr()

    def __repr__(self):
        return f"Elsewhere({self.held})"

    def __deepcopy__(self, memo):
        copy = self.detach().clone()
        is_parameter = isinstance(self, torch.nn.Parameter)
        return torch.nn.Parameter(copy, self.requires_grad) if is_parameter else copy

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return compute(function, args, kwargs or {})


def compute(function, args, kwargs):
    if function.overloadpacket is aten.to:  # it arrives whole in inference mode
        with Operators():
            return function.decompose(*args, **kwargs)
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    there = any(isinstance(tensor, Elsewhere) for tensor in tensors)
    target = kwargs.get("device") and kwargs["device"].type
    if not there and target != "fake":
        return function(*args, **kwargs)
    may_mix = function is aten.copy_.default or (function in INDEXING and isinstance(args[0], Elsewhere))
    if there and not may_mix and any(tensor.ndim and not isinstance(tensor, Elsewhere) for tensor in tensors):
        raise RuntimeError(f"Expected all tensors to be on the same device, in {function}.")
    plain, options = tree_map(lambda item: item.held if isinstance(item, Elsewhere) else item, (args, kwargs))
    result = function(*plain, **options | ({"device": torch.device("cpu")} if target else {}))
    if target == "cpu" or (function is aten.copy_.default and not isinstance(args[0], Elsewhere)):
        return result
    result = tree_map(lambda item: Elsewhere(item) if isinstance(item, torch.Tensor) else item, result)
    return return_and_correct_aliasing(function, args, kwargs, result)


class Operators(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return compute(function, args, kwargs or {})


class Functions(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function in (torch.tensor, torch.as_tensor) and (device := kwargs.pop("device", None)):
            return function(*args, **kwargs).to(device)
        is_attention = function is torch.nn.functional.scaled_dot_product_attention and isinstance(args[0], Elsewhere)
        if is_attention and kwargs.get("dropout_p") and not args[0].requires_grad:
            raise NotImplementedError("This device's attention has no dropout without gradients.")
        return function(*args, **kwargs)


class Backend(_DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]


def install():
    _setup_privateuseone_for_python_backend("fake", Backend())
    torch.__future__.set_swap_module_params_on_conversion(True)  # keeps tied weights tied, as a real move does
    torch.autograd.set_multithreading_enabled(False)
    Operators().__enter__()
    Functions().__enter__()
    return torch.device("fake:0")
