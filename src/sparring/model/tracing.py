"""Records what a `forward` calls, so that the fused program and the ONNX graph can follow it.

It passes torch.fx's proxies in. `symbolic_trace` would patch `nn.Module` for every thread.
"""

import functools
import operator
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar, cast

from torch import Tensor, nn
from torch.fx import Graph, Node, Proxy
from torch.fx.node import map_arg
from torch.fx.proxy import GraphAppendingTracer

from sparring.core.spaces import Observation

Function = TypeVar("Function", bound=Callable[..., Any])
# From an observation, `first` and a state to some outputs and the next state.
Forward = Callable[[Observation, Any, tuple[Any, ...]], tuple[Sequence[Any], Sequence[Any]]]


class Lacking(Exception):
    """Names a layer or an operation that a back end does not have."""


@dataclass(frozen=True)
class Weight:
    """A parameter by its place, since its tensor may be replaced."""

    module: nn.Module
    name: str


class Trace(NamedTuple):
    parts: dict[str, Node]  # of the observation
    first: Node
    state: list[Node]
    calls: list[Node]  # in order
    outputs: list[Node]
    next_state: list[Node]


def leaf(function: Function) -> Function:
    """One call in a trace, if the back end has it. It takes tensors by position.

    A leaf with memory takes (self, x, first, *state), and returns (y, *state).
    """

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        for each in arguments:
            if isinstance(each, Proxy) and cast(_Tracer, each.tracer).keeps(call):
                return each.tracer.create_proxy("call_function", call, arguments, {})
        return function(*arguments)

    return cast(Function, call)


class _Tracer(GraphAppendingTracer):
    def __init__(self, owner: nn.Module, leaves: Container[Any] | None) -> None:
        super().__init__(Graph())
        self._leaves = leaves
        self._weights = {
            id(parameter): Weight(module, name)
            for module in owner.modules()
            for name, parameter in module.named_parameters(recurse=False)
        }

    def keeps(self, function: Any) -> bool:
        return self._leaves is None or function in self._leaves

    def create_arg(self, a: Any) -> Any:
        if isinstance(a, nn.Module | Tensor):
            return self._weights.get(id(a), a)
        return super().create_arg(a)


def trace(
    owner: nn.Module,
    forward: Forward,
    parts: Sequence[str],
    states: int,
    leaves: Container[Any] | None = None,
) -> Trace:
    """`owner` has the parameters. Leaves that are not among `leaves` are opened; None keeps all."""
    tracer = _Tracer(owner, leaves)
    first, *given = (
        Proxy(tracer.graph.placeholder(f"input_{at}"), tracer)
        for at in range(1 + len(parts) + states)
    )
    seen, state = dict(zip(parts, cast(Any, given), strict=False)), given[len(parts) :]
    try:
        outputs, after = (
            tracer.create_arg(list(each))
            for each in forward(Observation(seen), first, tuple(state))
        )
    except Exception as error:  # code that looks into its tensors fails in any way
        raise Lacking(_other_layers(owner) or "control flow") from error
    calls = [node for node in tracer.graph.nodes if node.op != "placeholder"]
    tracer.graph.output((outputs, after))
    nodes = {name: each.node for name, each in seen.items()}
    found = Trace(nodes, first.node, [each.node for each in state], calls, outputs, after)
    if not all(_is_carried(found.first, *pair) for pair in zip(found.state, after, strict=True)):
        raise Lacking(_other_layers(owner) or "memory but Mamba2's")
    return found


def arguments_of(node: Node, value_of: Callable[[Node], Any]) -> tuple[Any, Mapping[str, Any]]:
    return map_arg(node.args, value_of), map_arg(node.kwargs, value_of)


def name_of(node: Node) -> str:
    return str(getattr(node.target, "__name__", node.target))


def _is_carried(first: Node, before: Node, after: Any) -> bool:
    """Whether this part of the state goes through one leaf with memory, and nowhere else."""
    if not isinstance(after, Node) or after.target is not operator.getitem:
        return False
    call, place = cast(tuple[Node, int], after.args)
    return (
        list(before.users) == [call]
        and len(after.users) == 1
        and call.args[2:3] == (first,)
        and call.args[2 + place] is before
    )


def _other_layers(owner: nn.Module) -> str:
    """The kinds of layer in it that no back end knows."""

    def within(module: nn.Module) -> list[str]:
        known = isinstance(module, nn.Linear | nn.LayerNorm | nn.ReLU)
        if known or type(module).__module__.startswith("sparring.model.layers."):
            return []
        if inner := list(module.children()):
            return [name for each in inner for name in within(each)]
        return [type(module).__name__]

    return " or ".join(dict.fromkeys(within(owner)))
