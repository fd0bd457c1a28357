"""Kernels as functions of a module, and calls between them.

A kernel's positional parameters are annotated as `Value`, which is an int64, or as a subclass of
`Buffer`. Its keyword-only parameters are constants that specialise it. It returns a `Status`.
"""

from collections.abc import Callable, Mapping
from typing import Any

from lfnf.kernels.emitter.buffers import Buffer
from lfnf.kernels.emitter.builder import (
    FunctionBuilder,
    ModuleBuilder,
    current_builder,
    emit_expression,
)
from lfnf.kernels.emitter.control import Status, require
from lfnf.kernels.emitter.values import INT64, Operand, Value, unify_operands

type Kernel = Callable[..., None]


def get_parameter_types(kernel: Kernel) -> list[Any]:
    """Return the annotation of each positional parameter of `kernel`."""
    code = kernel.__code__
    return [kernel.__annotations__[name] for name in code.co_varnames[: code.co_argcount]]


def get_symbol_name(kernel: Kernel, options: Mapping[str, object]) -> str:
    """Return a name that is unique to `kernel` with these keyword `options`."""
    values = (getattr(options[name], "__name__", str(options[name])) for name in sorted(options))
    return ".".join([kernel.__module__, kernel.__name__, *values])


def _define_function(
    builder: FunctionBuilder, kernel: Kernel, options: Mapping[str, object], linkage: str
) -> None:
    parameters: list[str] = []

    def add_parameter(type_name: str) -> str:
        parameters.append(f"{type_name} {(name := builder.create_name())}")
        return name

    def add_integer() -> Value:
        return Value(add_parameter("i64"), INT64)

    arguments = [
        add_integer() if kind is Value else kind(add_parameter("ptr"), add_integer(), add_integer())
        for kind in get_parameter_types(kernel)
    ]
    token = current_builder.set(builder)
    try:
        kernel(*arguments, **options)
    finally:
        current_builder.reset(token)
    name = get_symbol_name(kernel, options)
    head = f"define {linkage} i64 @{name}({', '.join(parameters)}) nounwind {{"
    lines = [head, *builder.allocations, *builder.lines, f"ret i64 {Status.SUCCESS}", "}"]
    builder.module.definitions[name] = "\n".join(lines)


def emit_module(
    kernel: Kernel, options: Mapping[str, object], lane_count: int, is_checked: bool
) -> str:
    """Return the IR of a module that exports `kernel`, specialised by `options`."""
    module = ModuleBuilder(lane_count)
    _define_function(FunctionBuilder(module, is_checked), kernel, options, "external")
    return "\n".join(module.definitions.values())


def call_address(address: Value, *arguments: Buffer | Operand) -> Value:
    """Call the compiled kernel at `address`. Return its status, or pass on a negative one."""
    status = _emit_call(emit_expression(f"inttoptr {address} to ptr"), arguments)
    require(status >= Status.SUCCESS, status)
    return status


def call_subroutine(kernel: Kernel, *arguments: Buffer | Operand, **options: object) -> None:
    """Call `kernel` as a function of this module, and pass on any status but success.

    A subroutine is compiled once, and has all the registers for its own loops.
    """
    caller = current_builder.get()
    if (name := get_symbol_name(kernel, options)) not in caller.module.definitions:
        _define_function(
            FunctionBuilder(caller.module, caller.is_checked), kernel, options, "internal"
        )
    status = _emit_call(f"@{name}", arguments)
    require(status == Status.SUCCESS, status)


def _emit_call(function: str, arguments: tuple[Buffer | Operand, ...]) -> Value:
    operands = (
        f"ptr {argument.pointer}, {argument.length}, {argument.offset}"
        if isinstance(argument, Buffer)
        else str(unify_operands(argument)[0])
        for argument in arguments
    )
    return Value(emit_expression(f"call i64 {function}({', '.join(operands)})"), INT64)
