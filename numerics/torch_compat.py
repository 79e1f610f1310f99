"""Every use of a name that is private to torch, and the settings of torch that differ between versions and devices.

A private name is looked up when it is first needed, so losing one breaks only the feature that needs it.
"""

import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache, partial, wraps
from operator import attrgetter
from typing import Any, NamedTuple, ParamSpec, TypeVar

import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor, nn, optim
from torch.utils import checkpoint

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")
Undo = list[Callable[[], Any]]

WRAPPER_KEYS = ("module", "_orig_mod")
"""The names under which `DataParallel` and `torch.compile` hold the model that they wrap."""
RESET_METHODS = ("reset_parameters", "_reset_parameters")
"""The methods by which torch's modules draw their weights."""
MODULE_TABLES = {"_parameters", "_buffers", "_modules", "_flat_weights", "_flat_weight_refs"}
"""The attributes in which a module keeps its tensors and its children."""
_MODULE_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_COMPOSITE_KERNELS = (torch.DispatchKey.CompositeExplicitAutograd, torch.DispatchKey.CompositeImplicitAutograd)

_getter = cache(attrgetter)


def _private(path: str, owner: Any = torch) -> Any:
    """The attribute at this dotted path. An ImportError is never mistaken for a fault of the user's model."""
    try:
        return _getter(path)(owner)
    except AttributeError as error:
        raise ImportError(
            f"trainability needs the private name {path}, which torch {torch.__version__} does not have: "
            "update trainability, or use an earlier torch"
        ) from error


pytree = _private("utils._pytree")
"""torch's registry of containers, to which libraries add their own."""


def usable_device(name: str) -> torch.device:
    """The device of this name, if torch can compute on it."""
    try:
        trial = torch.zeros(1, device=name)
        trial.item()  # The meta device makes tensors, but holds no values.
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(f"device {name!r} cannot be used: {str(error).splitlines()[0]}") from error
    return trial.device


def moved(tensor: Tensor, device: torch.device) -> Tensor:
    """The tensor on the device. Apple's GPUs have no float64, so there it becomes float32."""
    return (tensor.float() if device.type == "mps" and tensor.dtype == torch.float64 else tensor).to(device)


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep torch to one thread, for the calling thread alone. On tiny tensors, threads only wait for one another.

    OpenMP keeps a count for each thread. `torch.set_num_threads` and the limits of BLAS would apply to all of them.
    """
    torch.get_num_threads()  # On a thread's first call, torch overwrites that count.
    with _openmp().limit(limits=1):
        yield


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


class _Switch:
    """A setting that all threads share. The first block to begin changes it, and the last to end puts it back."""

    def __init__(self, change: Callable[[Undo], None]) -> None:
        """`change` makes the change, and appends to the list the calls that undo it."""
        self._change, self._lock = change, threading.RLock()
        self._undo: Undo = []
        self._threads: dict[object, int] = {}
        """For each open block, its thread."""

    def is_on_here(self) -> bool:
        """Whether this thread is inside a block."""
        return threading.get_ident() in list(self._threads.values())

    @contextmanager
    def __call__(self) -> Iterator[None]:
        block = object()
        try:
            with self._lock:
                self._threads[block] = threading.get_ident()
                if len(self._threads) == 1:
                    self._change(self._undo)
            yield
        finally:
            with self._lock:
                self._threads.pop(block, None)
                while self._undo and not self._threads:
                    self._undo.pop()()


def _hide_vmap_warning(undo: Undo) -> None:
    """vmap loops over an operation that it has no rule for, and asks the user, who never called it, to report that."""
    with suppress(ImportError):
        enable = _private("_C._functorch._set_vmap_fallback_warning_enabled")
        undo.append(partial(enable, True))
        enable(False)


def _switch_off_tf32(paths: list[str], undo: Undo) -> None:
    """Since torch 2.9 the backends at these `paths` each have a setting, which must agree with an older one."""
    backends = [attrgetter(path)(torch.backends) for path in paths if hasattr(torch.backends, "fp32_precision")]
    if backends and not {"tf32", "bf16"} & {each.fp32_precision for each in backends}:
        return
    undo += [partial(setattr, each, "fp32_precision", each.fp32_precision) for each in backends]
    with suppress(RuntimeError):  # An older setting cannot be read once the user has set a newer one.
        if "cuda.matmul" in paths:
            undo.append(partial(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision()))
            torch.set_float32_matmul_precision("highest")
        if "cudnn.conv" in paths:
            _set(torch.backends.cudnn, "allow_tf32", False, undo)
    for each in backends:
        each.fp32_precision = "ieee"


def _skip_checkpointing(undo: Undo) -> None:
    """Make `checkpoint` a plain call in the threads that measure. In any other thread it works as before.

    It only saves memory, as our chunks do, and it would run a block again in the backward pass, with other random draws
    and perhaps with other weights in use. No mode sees it, so the two names that it looks up are wrapped.
    """

    def steps(*args: Any, **kwargs: Any) -> Iterator[None]:
        yield from [None] if no_checkpointing.is_on_here() else torchs_steps(*args, **kwargs)

    name = "_checkpoint_without_reentrant_generator"
    name += "_impl" if hasattr(checkpoint, f"{name}_impl") else ""  # Newer versions of torch call that one.
    with suppress(ImportError):
        torchs_steps = _private(name, checkpoint)
        _set(checkpoint, name, steps, undo)
    _set(checkpoint, "CheckpointFunction", _Reentrant, undo)


class _Reentrant(checkpoint.CheckpointFunction):
    @classmethod
    def apply(cls, function: Callable[..., Any], preserves_draws: bool, *args: Any) -> Any:
        return function(*args) if no_checkpointing.is_on_here() else super().apply(function, preserves_draws, *args)


def _set(owner: Any, name: str, value: Any, undo: Undo) -> None:
    undo.append(partial(setattr, owner, name, getattr(owner, name)))
    setattr(owner, name, value)


no_vmap_warnings = _Switch(_hide_vmap_warning)
no_checkpointing = _Switch(_skip_checkpointing)
# cuDNN's recurrent layers draw from the global generator, and have no gradient in eval mode.
no_cudnn = _Switch(partial(_set, torch.backends.cudnn, "enabled", False))
_exact_products, _exact_cudnn, _exact_mkldnn = (
    _Switch(partial(_switch_off_tf32, paths))
    for paths in (["cuda.matmul", "mkldnn.matmul"], ["cudnn.conv", "cudnn.rnn"], ["mkldnn.conv", "mkldnn.rnn"])
)


def full_precision(device: torch.device) -> list[AbstractContextManager[Any]]:
    """The blocks within which float32 products on the device are not rounded to TF32 or bfloat16."""
    return [_exact_products(), _exact_cudnn() if device.type == "cuda" else _exact_mkldnn()]


def interruptible(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """The function, made to leave this thread's torch modes as it found them, wherever a Ctrl-C lands.

    A Ctrl-C just as a `with` block begins or ends leaves that block open.
    """

    @wraps(function)
    def guarded(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
        gradients, modes, dispatch_modes = torch.is_grad_enabled(), _function_modes(), _dispatch_modes()
        try:
            result = function(*args, **kwargs)
            if any(mode not in modes and mode.__module__.startswith("trainability.") for mode in _function_modes()):
                raise KeyboardInterrupt  # It turned into another error, which was caught.
            return result
        except BaseException as error:
            chain = [error]
            while chain[-1].__context__ and not isinstance(chain[-1], KeyboardInterrupt):
                chain.append(chain[-1].__context__)
            if not isinstance(chain[-1], KeyboardInterrupt):
                raise
            # An open block ends once nothing refers to it. A notebook keeps the traceback, which does.
            for each in reversed(chain):
                traceback.clear_frames(each.__traceback__)
            for _ in _function_modes():
                _private("_C._pop_torch_function_stack")()
            for mode in modes:
                _private("_C._push_on_torch_function_stack")(mode)
            _set_dispatch_modes(dispatch_modes)
            torch.set_grad_enabled(gradients)
            raise chain[-1] from None

    return guarded


def _function_modes() -> list[Any]:
    return _private("overrides._get_current_function_mode_stack")()


def _dispatch_modes() -> list[Any]:
    return _private("utils._python_dispatch._get_current_dispatch_mode_stack")()


def _set_dispatch_modes(modes: list[Any]) -> None:
    for _ in _dispatch_modes():
        _private("_C._pop_torch_dispatch_stack")(None)
    for mode in modes:
        _private("_C._push_on_torch_dispatch_stack")(mode)


class DispatchMode(_private("utils._python_dispatch.TorchDispatchMode")):  # type: ignore[misc]
    """A mode that is switched for one thread. torch's `with` block would also set flags that all threads share."""

    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise the first operation imports the compiler, which takes seconds."""
        return False

    def is_on(self) -> bool:
        return self in _dispatch_modes()

    def switch(self, on: bool) -> None:
        if on != (self in (modes := _dispatch_modes())):
            _set_dispatch_modes([*modes, self] if on else [each for each in modes if each is not self])


@cache
def argument_names(operator: Any) -> list[str]:
    return [each.name for each in _private("_schema.arguments", operator)]


def composite_kernel(operator: Any) -> Callable[..., Any] | None:
    """The operator as it is written in terms of others, which a dispatch mode then sees, if it is so written."""
    key = next(filter(operator.has_kernel_for_dispatch_key, _COMPOSITE_KERNELS), None)
    return None if key is None else partial(_private("_op_dk", operator), key)


def unfused_attention(*args: Any, **kwargs: Any) -> Tensor:
    """`scaled_dot_product_attention` by plain operations. The public switch for this applies to every thread."""
    return _private("_scaled_dot_product_attention_math")(*args, **kwargs)[0]


def open_transforms() -> int:
    """How many function transforms, such as `torch.vmap`, this thread is inside."""
    return _private("_C._functorch.get_dynamic_layer_stack_depth")()


def is_transformed(tensor: Tensor) -> bool:
    """Whether it stands for another tensor inside a transform, and so has no memory of its own."""
    return _private("_C._functorch.is_functorch_wrapped_tensor")(tensor)


def backward_pass() -> int:
    """A number for the backward pass that is running, or −1."""
    return _private("_C._current_graph_task_id")()


def viewed(tensor: Tensor) -> Tensor:
    """The tensor that this is a view of, or else itself."""
    return tensor if (base := _private("_base", tensor)) is None else base


def lasting_node(tensor: Tensor) -> Any:
    """A node that backpropagation through the tensor runs. A view loses its own if it is overwritten."""
    return viewed(tensor).grad_fn or tensor.grad_fn


class Observer(partial[None]):
    """A forward hook that only watches one model. A copy of the model, or a saved one, is not watched."""

    def __reduce__(self) -> tuple[Any, ...]:
        # This takes any arguments and does nothing, and it loads where this package is not installed.
        return partial, (sys.audit, "trainability.unwatched")


class GradientHooks(NamedTuple):
    on_gradient: list[Callable[[Tensor], Tensor | None]]
    """From `register_hook`: each may return another gradient."""
    after_accumulation: list[Callable[[Tensor], Any]]
    """From `register_post_accumulate_grad_hook`: each is given the weight, once its `.grad` is set."""


def gradient_hooks(*weights: Tensor) -> GradientHooks:
    """The hooks of all these tensors, in the order that they run in."""
    kinds = ("_backward_hooks", "_post_accumulate_grad_hooks")
    return GradientHooks(
        *([hook for each in weights for hook in list((_private(kind, each) or {}).values())] for kind in kinds)
    )


def step_hooks(optimizer: Any) -> list[Any]:
    """The hooks that run before each of its steps."""
    is_torchs = isinstance(optimizer, optim.Optimizer)
    return list(_private("_optimizer_step_pre_hooks", optimizer).values()) if is_torchs else []


def writes_to(tensor: Tensor) -> int:
    """A count that rises whenever the tensor is changed in place, other than through `.data`."""
    return _private("_version", tensor)


def running_replicator() -> Any:
    """The `DistributedDataParallel` whose forward pass is running, if any. torch.compile can trace this."""
    return nn.parallel.DistributedDataParallel._active_ddp_module


def takes_uneven_inputs(wrapper: nn.Module) -> bool:
    """Whether a `DistributedDataParallel` has been put under `Join`, so that some processes may stop stepping."""
    return _private("_join_config.enable", wrapper)


def is_intercepted(model: nn.Module) -> bool:
    """Whether anything but the modules' own code takes part in a forward or backward pass."""
    return (
        torch.is_autocast_enabled("cpu")
        or any(_private(f"nn.modules.module._global{kind}") for kind in _MODULE_HOOKS)
        or any("forward" in vars(each) or any(_private(k, each) for k in _MODULE_HOOKS) for each in model.modules())
    )


def has_step_hooks(optimizer: optim.Optimizer) -> bool:
    """Whether anything but the optimiser's own code takes part in a step. A scheduler only notes the call."""
    replaced = "step" in vars(optimizer) and not hasattr(optimizer.step, "_wrapped_by_lr_sched")
    return replaced or any(
        _private(f"_optimizer_step_{when}_hooks", optimizer)
        or _private(f"_global_optimizer_{when}_hooks", sys.modules[optim.Optimizer.__module__])
        for when in ("pre", "post")
    )


def unwrapped_optimizer(optimizer: Any) -> Any:
    """The optimiser inside Lightning's, Fabric's or Accelerate's, which scale and accumulate but add no rule."""
    wrappers = {"LightningOptimizer", "_FabricOptimizer", "AcceleratedOptimizer"}
    is_wrapper = any(each.__name__ in wrappers for each in type(optimizer).__mro__)
    return unwrapped_optimizer(optimizer.optimizer) if is_wrapper else optimizer


def is_batch_norm(module: nn.Module) -> bool:
    return isinstance(module, _private("nn.modules.batchnorm._BatchNorm"))


def tensor_slots(model: nn.Module) -> list[tuple[Any, str, Tensor]]:
    """Each table and name under which a module holds a parameter or a buffer. A shared tensor has several."""
    tables = [_private(kind, module) for module in model.modules() for kind in ("_parameters", "_buffers")]
    return [(table, name, tensor) for table in tables for name, tensor in table.items() if tensor is not None]


def part_tables(model: nn.Module) -> list[Any]:
    """The tables in which its modules hold their children and their parameters, which change as the model does."""
    return [_private(kind, module) for module in model.modules() for kind in ("_modules", "_parameters")]


def unwrapped_model(model: nn.Module) -> nn.Module:
    """The model inside any wrappers that only compile it or spread it over devices."""
    is_spread = isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel)
    inner = dict(model.named_children()).get(WRAPPER_KEYS[not is_spread])
    return model if inner is None else unwrapped_model(inner)


def uncompiled(function: Any) -> Any:
    """The function that `torch.compile` made this one from, or None."""
    is_compiled = function.__globals__.get("__name__") == "torch._dynamo.eval_frame"
    return vars(function).get("_torchdynamo_orig_callable") if is_compiled else None


def eager_attributes(module: nn.Module) -> dict[str, Any]:
    """The attributes of a copy of the module that runs uncompiled, on one device, and with no `Observer`."""
    held = vars(module).copy()
    held.pop("_compiled_call_impl", None)
    for kind in _MODULE_HOOKS:
        if Observer in map(type, (hooks := held.get(kind, {})).values()):
            held[kind] = type(hooks)(pair for pair in hooks.items() if type(pair[1]) is not Observer)
    if (inner := unwrapped_model(module)) is not module:
        held |= {"forward": inner.__call__, "_forward": None, "dynamo_ctx": None}
    return held
