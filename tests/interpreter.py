"""Triton's interpreter, made several times quicker. It computes the same bits."""

import dataclasses
import functools

import numpy as np
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import interpreter_builder, interpreter_semantic

# Functions of the language whose steps depend on the types of tensors, and never on their values.
OPERATORS = "add sub mul truediv floordiv mod and or xor lshift rshift lt le gt ge eq ne"
TRACED = {
    *(f"__{side}{name}__" for name in OPERATORS.split() for side in ("", "r")),
    *("__neg__", "__invert__", "__getitem__", "to", "cast", "where", "minimum", "maximum"),
    *("abs", "floor", "fma", "clamp", "arange", "full", "program_id", "num_programs"),
    *("broadcast_to", "expand_dims", "reshape", "permute", "join", "gather", "load", "store"),
    *("atomic_add", "atomic_max", "atomic_min", "atomic_or", "atomic_cas", "atomic_xchg"),
}


class Untraceable(Exception):
    pass


def signature(value, handles):
    """What the type checks can see of an argument. Its tensors' handles are added to `handles`."""
    kind = type(value)
    if kind is tl.tensor:
        handles.append(value.handle)
        return value.type.name
    if kind is tl.constexpr:
        return kind, signature(value.value, handles)
    if kind in (int, bool, str) or value is None:
        return kind, value
    if kind is float:
        return kind, value.hex()
    if kind in (tuple, list, tl.tuple):
        return kind, *[signature(item, handles) for item in value]
    if kind is slice and value == slice(None):
        return kind
    if isinstance(value, tl.dtype):
        return kind, value.name
    raise Untraceable


class Trace:
    """Stands in for the builder, which does the arithmetic, and notes what it is asked to do."""

    def __init__(self, handles):
        self.slots = {id(handle): slot for slot, handle in enumerate(handles)}
        self.values, self.steps = list(handles), []

    def __getattr__(self, name):
        member = getattr(interpreter_builder, name)
        return functools.partial(self.call, name) if callable(member) else member

    def call(self, name, *args):
        result = getattr(interpreter_builder, name)(*args)
        inputs = [(i, self.slots[id(arg)]) for i, arg in enumerate(args) if id(arg) in self.slots]
        if inputs or name in ("create_get_program_id", "create_get_num_programs"):
            constants = [None if id(arg) in self.slots else arg for arg in args]
            self.steps.append((name, constants, inputs))
            if result is not None:
                self.slots[id(result)] = len(self.values)
            self.values.append(result)
        return result

    def player(self, result):
        """A function of other handles that takes the same steps."""
        steps, fields = self.steps, result.__dict__.copy()
        slot = self.slots.get(id(result.handle))

        def play(values):
            for name, constants, inputs in steps:
                args = constants.copy()
                for position, source in inputs:
                    args[position] = values[source]
                values.append(getattr(interpreter_builder, name)(*args))
            tensor = object.__new__(tl.tensor)
            tensor.__dict__.update(fields)
            if slot is not None:
                tensor.handle = values[slot]
            return tensor

        return play


@functools.cache
def traced(function):
    """`function`, which checks and promotes types once for each signature, and not at each call."""
    players = {}

    def call(*args, _semantic=None, **kwargs):
        if interpreter_semantic.builder is not interpreter_builder:  # within another's trace
            return function(*args, **kwargs, _semantic=interpreter_semantic)
        handles = []
        try:
            key = (*[signature(arg, handles) for arg in (*args, *kwargs.values())], *kwargs)
        except Untraceable:
            return function(*args, **kwargs, _semantic=interpreter_semantic)
        if play := players.get(key):
            return play(handles)
        trace = interpreter_semantic.builder = Trace(handles)
        is_distinct = len(trace.slots) == len(handles)  # `x * x` cannot tell its sides apart
        try:
            result = function(*args, **kwargs, _semantic=interpreter_semantic)
        finally:
            interpreter_semantic.builder = interpreter_builder
        if is_distinct and type(result) is tl.tensor:
            players[key] = trace.player(result)
        return result

    return call


def trace_the_language():
    patch = interpreter._patch_attr

    def patch_traced(owner, name, member, builder, scope):
        if name in TRACED and owner is not tl.core.tensor_descriptor_base:
            scope.set_attr(owner, name, traced(member))
        else:
            patch(owner, name, member, builder, scope)

    interpreter._patch_attr = patch_traced


def patch_the_language_once_for_each_launch():
    """The interpreter swaps every function of `triton.language` for its own, on each call of a
    helper. Within one launch, once is enough."""
    patch, launch = interpreter._patch_lang, interpreter.GridExecutor.__call__
    done = {}

    @functools.cache
    def languages(function):
        return frozenset(v for v in function.__globals__.values() if v is tl or v is tl.core)

    def patch_once(function):
        modules = languages(function)
        if modules not in done:
            done[modules] = patch(function)
        return done[modules]

    def launch_afresh(*args, **kwargs):
        done.clear()
        return launch(*args, **kwargs)

    interpreter._patch_lang, interpreter.GridExecutor.__call__ = patch_once, launch_afresh


def shorten_the_commonest_steps():
    look_up, dtypes = interpreter._get_np_dtype, {}

    def numpy_dtype(dtype):
        if dtype.name not in dtypes:
            dtypes[dtype.name] = look_up(dtype)
        return dtypes[dtype.name]

    def splat(self, block, scalar):
        data = np.empty(block.shape, numpy_dtype(scalar.dtype))
        data[...] = scalar.data
        return interpreter.TensorHandle(data, scalar.dtype.scalar)

    def expand_dims(self, block, axis):
        data = block.data[(slice(None),) * axis + (None,)]
        return interpreter.TensorHandle(data, block.dtype.scalar)

    interpreter._get_np_dtype = numpy_dtype
    interpreter.InterpreterBuilder.create_splat = splat
    interpreter.InterpreterBuilder.create_expand_dims = expand_dims


@functools.cache
def even_out_releases():
    """Make Triton 3.6's interpreter work as 3.8's does. This must come before any launch."""
    patch = interpreter._patch_lang_tensor

    def patch_tensor(tensor, scope):
        patch(tensor, scope)
        # For a loop's bound, 3.6 calls `int` on an array, which NumPy refuses from 2.4 on.
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    interpreter._patch_lang_tensor = patch_tensor
    # 3.6 gives each function of the language its own, whose steps a `Trace` would not see.
    interpreter.TritonSemantic = lambda builder: interpreter_semantic


def speed_up():
    even_out_releases()
    shorten_the_commonest_steps()
    patch_the_language_once_for_each_launch()
    trace_the_language()
    # Outside debug mode, the interpreter works out whether integers overflow and drops the answer.
    options = interpreter_builder.options
    interpreter_builder.options = dataclasses.replace(options, sanitize_overflow=options.debug)
