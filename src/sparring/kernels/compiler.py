"""Has numba compile a kernel for the CPU as one program.

Left alone, it optimises every rule and makes machine code of it, and does so again in each caller.
Here a rule stays as LLVM's IR until a kernel has all of its rules. That is quicker, and lets LLVM
see each rule's every use.
"""

from contextlib import suppress
from typing import Any, TypeAlias

import llvmlite.binding as llvm
import torch
from numba import types
from numba.core import cgutils, codegen, compiler, lowering, typed_passes
from numba.core.compiler_machinery import register_pass
from numba.core.errors import TypingError
from numba.core.registry import CPUDispatcher
from numba.extending import intrinsic

from sparring.kernels.guards import LowerGuarded, is_guarding

# For a tensor, its dimensions after the first. For a tuple, those of its items. Or else empty.
Shapes: TypeAlias = tuple[Any, ...]

# Calls to the C library, which may set errno, and the instructions that give the same values.
_INSTRUCTIONS = {"sqrtf": "llvm.sqrt.f32", "sqrt": "llvm.sqrt.f64", "floorf": "llvm.floor.f32"}


class _RuleLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self.codegen._data_layout
        for function in module.functions:
            function.name = _INSTRUCTIONS.get(function.name, function.name)
        builder = self.codegen._pass_builder()
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, builder)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _KernelLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    def _optimize_final_module(self) -> None:
        # Constants pass into a function that nobody else can call, and unused arguments do not.
        for function in self._final_module.functions:
            if function.linkage == llvm.Linkage.linkonce_odr:
                function.linkage = llvm.Linkage.internal
        # Rules' loops are short and their values mixed, so LLVM's own vectors only slow them.
        passes, builder = self.codegen._module_pass_manager(loop_vectorize=False)
        passes.run(self._final_module, builder)


class _FromTheStart(lowering.Lower):  # type: ignore[misc]
    """Takes indices as unsigned, which spares each access the test for counting from the end."""

    def lower_getitem(self, resty: Any, expr: Any, value: Any, index: Any, signature: Any) -> Any:
        return super().lower_getitem(resty, expr, value, index, _unsigned(signature))

    def lower_setitem(self, target: Any, index: Any, value: Any, signature: Any) -> Any:
        return super().lower_setitem(target, index, value, _unsigned(signature))


def _unsigned(signature: Any) -> Any:
    array, index, *value = signature.args
    if not isinstance(array, types.Array):
        return signature
    if isinstance(index, types.Integer):
        index = types.uintp
    elif isinstance(index, types.BaseTuple) and all(isinstance(i, types.Integer) for i in index):
        index = types.UniTuple(types.uintp, len(index))
    return signature.replace(args=(array, index, *value))


@register_pass(mutates_CFG=True, analysis_only=False)
class _LowerOwnRule(typed_passes.NativeLowering):  # type: ignore[misc]
    _name = "sparring_lowering"
    lowering_class = _FromTheStart


class _RuleCompiler(compiler.Compiler):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        state = self.state
        state.library = _RuleLibrary(state.targetctx.codegen(), state.func_id.func_qualname)
        state.flags.no_compile = True
        (pipeline,) = super().define_pipelines()
        own = state.func_id.modname.startswith("sparring.")  # a plug-in may index as numpy does
        if own or is_guarding.get():
            lower = _LowerOwnRule if own else LowerGuarded
            pipeline.passes = [
                (lower if step is typed_passes.NativeLowering else step, description)
                for step, description in pipeline.passes
            ]
            pipeline.finalize()
        return [pipeline]


class KernelCompiler(compiler.Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _KernelLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        result = super().compile_extra(function)
        for environment in result._find_referenced_environments():  # a rule that prints needs its
            result.codegen.set_env(environment.env_name, environment)
        return result


class Rule(CPUDispatcher):  # type: ignore[misc]
    def __init__(self, function: Any, options: dict[str, Any], on_cpu: Any = None) -> None:
        """numba-cuda compiles `function`, whatever the CPU is given in its place."""
        super().__init__(on_cpu or function, targetoptions=options, pipeline_class=_RuleCompiler)
        self.py_func = self.in_python = function

    @property
    def __call__(self) -> Any:
        """Python runs the function itself. As a property, this adds no frame to a traceback."""
        return self.in_python

    def get_call_template(self, args: Any, kws: Any) -> Any:
        """Each constant that is passed compiles the rule anew only if nothing else will do."""
        with suppress(TypingError):
            return super().get_call_template(tuple(map(types.unliteral, args)), kws)
        return super().get_call_template(args, kws)

    def add_overload(self, result: Any) -> None:
        """There is no machine code, so the description stands in as the key for callers."""
        self.targetctx.insert_user_function(result.fndesc, result.fndesc, [result.library])
        self.overloads[tuple(result.signature.args)] = result._replace(entry_point=result.fndesc)


def shapes_of(value: Any) -> Shapes:
    if isinstance(value, torch.Tensor):
        return tuple(value.shape[1:])
    return tuple(map(shapes_of, value)) if isinstance(value, tuple) else ()


def fixing(shapes: Shapes) -> Any:
    """A compiled function that returns a tuple of arguments, with these shapes in the first.

    Offsets then become constants, and short loops unroll.
    """

    def fix(_: Any, arguments: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            return _fixed(context, builder, arguments, values[0], (shapes,))

        return arguments(arguments), generate

    return intrinsic(fix)


def _fixed(context: Any, builder: Any, kind: Any, value: Any, shapes: Shapes) -> Any:
    if shapes and isinstance(kind, types.Array):
        array = context.make_array(kind)(context, builder, value)
        first = builder.extract_value(array.shape, 0)
        array.shape = cgutils.pack_array(builder, [first, *map(first.type, shapes)])
        return array._getvalue()
    for index, inner in enumerate(shapes):
        item = _fixed(context, builder, kind[index], builder.extract_value(value, index), inner)
        value = builder.insert_value(value, item, index)
    return value
