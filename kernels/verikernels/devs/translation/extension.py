"""What `self`, ports and queues mean in a model's methods. component.py writes the code for them."""

import ast
from dataclasses import dataclass
from functools import partial
from typing import Any

from verikernels._compiler.code import Refusal, Static, Value, scalar, widened
from verikernels._compiler.expressions import class_scopes
from verikernels._compiler.extension import Each, Extension, Method, Services, Super
from verikernels._compiler.frames import Frame, definition
from verikernels.devs.problem.atomic import Atomic, Input, Member, Output, Queue, State, Variable, members
from verikernels.devs.problem.clock_rounding import position_of, sums_with_now
from verikernels.devs.translation.component import Component
from verikernels.errors import nearest

_METHODS = {Queue: ("append", "pop", "popleft", "clear"), Output: ("send",), Input: ("latest",)}


@dataclass(frozen=True)
class Latest:
    """The result of `port.latest()`."""

    port: Input[Any]


class AtomicExtension(Extension):
    maths_module = "devs"
    unit_of_work = "transition"
    sequence_types = "a range, tuple, queue or input port"
    draw_advice = "use self.random(), self.exponential() or self.normal()"

    def __init__(self, component: Component) -> None:
        self.component, self.code = component, component.code

    def attribute(self, services: Services, thing: Any, name: str) -> Value | None:
        if thing is self.component or isinstance(thing, Super):
            return self._of_self(services, thing, name)
        if not isinstance(thing, Queue | Input | Output):
            return None
        if name not in _METHODS[type(thing)]:
            raise Refusal(f"{thing.name} has no method {name}; {nearest(name, _METHODS[type(thing)])}")
        if isinstance(thing, Input):
            return Static(Method(lambda: Static(Latest(thing))))
        return Static(Method(partial(getattr(self.component, name), thing)))

    def set_attribute(self, thing: Any, name: str, value: Value) -> bool:
        if thing is not self.component:
            return False
        variable = getattr(self.component.cls, name, None)
        if not isinstance(variable, Variable):
            raise Refusal(f"self.{name} is not a state; declare it in the class with devs.State")
        self.component.write(variable, value)
        return True

    def length(self, thing: Any) -> Value | None:
        return self.component.length(thing) if isinstance(thing, Queue | Input) else None

    def each(self, services: Services, thing: Any) -> Each | None:
        if isinstance(thing, Latest):
            return self.component.each_latest(thing.port)
        if isinstance(thing, Input):
            return self.component.each_message(thing)
        if isinstance(thing, Queue):
            # The loop's body can append to the queue, so this loop may be endless.
            return services.counted(self.component.each_queued(thing))
        return None

    def is_indexable(self, thing: Any) -> bool:
        return isinstance(thing, Queue)

    def item(self, thing: Any, index: Value) -> Value:
        return self.component.item(thing, index)

    def set_item(self, thing: Any, index: Value, value: Value) -> None:
        self.component.set_item(thing, index, value)

    def after_binary(self, frame: Frame, node: ast.BinOp, left: Value, right: Value) -> None:
        """Check whether the clock's rounding loses the `x` of `self.now + x`."""
        function = frame.function.__code__
        sums = sums_with_now(definition(function, function.co_filename))
        if position_of(node) in sums and not self.component.cls.ticks:
            span = scalar(right if sums[position_of(node)] else left)
            self.component.clock_checks.note_span(self.code.named(widened(span, float)).text)

    def check_local(self, frame: Frame, name: str) -> None:
        if isinstance(getattr(self.component.cls, name, None), State) and not frame.reads(name):
            raise Refusal(f"the local variable {name} is never read; did you mean self.{name}?")

    def suggestion(self, name: str) -> str:
        return f"self.{name}" if name == "now" or hasattr(self.component.cls, name) else ""

    def _of_self(self, services: Services, thing: Any, name: str) -> Value:
        classes = self.component.cls.__mro__
        if name == "now":
            return self.component.time("now")
        if isinstance(thing, Super):
            classes = classes[classes.index(thing.after) + 1 :]
        if name not in class_scopes(classes):
            declared = [member.name for member in members(self.component.cls, Member)]
            raise Refusal(
                f"{self.component.cls.__name__} does not declare {name}; {nearest(name, ['now', *declared])}"
            )
        found = self.code.lookups.first_in(classes, name)
        if found is Atomic.random:
            return Static(Method(self.component.random))
        if isinstance(found, Variable):
            return self.component.read(found)
        return services.bind(found, Static(self.component))
