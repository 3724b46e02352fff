"""Shows `compare`, `replay` and `evolve` as they are called.

In the source each takes one settings object, which `@takes` spreads into arguments on import.
"""

import inspect
import re

import griffe


class SpreadSettings(griffe.Extension):
    def on_function_instance(self, *, func, **_):
        if any(each.callable_path.endswith(".settings.takes") for each in func.decorators):
            called = griffe.dynamic_import(func.path)
            func.docstring.value = called.__doc__
            parameters = inspect.signature(called).parameters.values()
            func.parameters = griffe.Parameters(*map(described, parameters))


def described(parameter):
    annotation = re.sub(r"(\w+\.)+(?=\w)", "", inspect.formatannotation(parameter.annotation))
    default = "lambda *_: None" if inspect.isfunction(parameter.default) else repr(parameter.default)
    return griffe.Parameter(
        parameter.name,
        annotation=annotation,
        kind=griffe.ParameterKind[parameter.kind.name.lower()],
        default=None if parameter.default is parameter.empty else default,
    )
