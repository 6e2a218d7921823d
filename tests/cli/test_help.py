from dagwatch.cli import app, load_commands


def iter_commands(command, path):
    yield path, command
    for name in command:
        if not name.startswith("-"):
            yield from iter_commands(command[name], f"{path} {name}")


def test_every_command_and_parameter_has_help():
    load_commands()
    commands = dict(iter_commands(app, "dagwatch"))
    assert [path for path, command in commands.items() if not command.help] == []
    assert [
        f"{path} {argument.name}"
        for path, command in commands.items()
        if command.default_command
        for argument in command.assemble_argument_collection(parse_docstring=True)
        if argument.show and not argument.parameter.help
    ] == []
