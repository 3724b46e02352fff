"""Checks the names that a page of the API reference lists, and shows them as they are called."""

import inspect
import re

import griffe
from mkdocs.exceptions import PluginError

LISTED = re.compile(r"^::: (\S+)(?:\s+options:\s+members: \[([^]]*))?", re.M)


def on_page_markdown(markdown, config, **_):
    handler = config.plugins["mkdocstrings"].get_handler("python")
    for name, members in LISTED.findall(markdown):
        for path in (name, *(f"{name}.{each}" for each in re.findall(r"\w+", members))):
            found = handler.collect(path, handler.get_options({}))
            if found.is_module:  # on import, its function of the same name takes its place
                package, short = found.parent, found.name
                found = package.members[short] = griffe.Alias(short, found[short], parent=package)
            # mkdocstrings itself says nothing of a member that is gone or has no docstring.
            if not found.docstring:
                raise PluginError(f"{path} is in the API reference, so give it a docstring.")
            if found.is_function and any("takes(" in str(d.value) for d in found.decorators):
                spread_settings(found.final_target if found.is_alias else found)
            if not found.is_attribute:
                show_constants(found.parameters)


def show_constants(parameters):
    """A reader needs `weight=0.1`, where the source has `weight=WEIGHT`."""
    for each in parameters:
        if isinstance(each.default, griffe.ExprName) and each.default.name.isupper():
            module = each.default.parent.module.path
            each.default = repr(griffe.dynamic_import(f"{module}.{each.default.name}"))


def spread_settings(function):
    """In the source it takes one settings object, which `@takes` turns into arguments."""
    called = griffe.dynamic_import(function.path)
    function.docstring.value = called.__doc__
    parameters = inspect.signature(called).parameters
    function.parameters = griffe.Parameters(*map(described, parameters.values()))
    # The arguments were gathered class by class, and put after all the rest.
    sections = function.docstring.parsed
    sections[-1].value.sort(key=lambda each: list(parameters).index(each.name))
    sections.insert(1, sections.pop())


def described(parameter):
    default = parameter.default
    shown = "lambda *_: None" if inspect.isfunction(default) else repr(default)
    return griffe.Parameter(
        parameter.name,
        annotation=re.sub(r"(\w+\.)+(?=\w)", "", inspect.formatannotation(parameter.annotation)),
        kind=griffe.ParameterKind[parameter.kind.name.lower()],
        default=None if default is parameter.empty else shown,
    )
