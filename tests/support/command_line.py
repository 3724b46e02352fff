"""For tests that go through every command."""

LOG = [
    {"role": role, "content": f"{role} says QX743{number}"}
    for number in range(6)
    for role in ("user", "assistant")
]


def commands(group, prefix=""):
    for name, each in group.commands.items():
        is_group = hasattr(each, "commands")
        yield from commands(each, f"{name} ") if is_group else [(prefix + name, each)]
