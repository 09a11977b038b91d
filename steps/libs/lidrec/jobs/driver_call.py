"""The arguments of a driver in utils/drivers.sh: `[options] SCRIPT [--flag=value...] INPUT... OUT`."""

import ast
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from lidrec.errors import LidrecError
from lidrec.utils.files import is_within

OUTPUT_ROOTS = ("data", "exp")
_SWITCH_OPTIONS = ("--threads", "--gpu", "--editable", "--here")
_VALUE_OPTIONS = ("--mem", "--mem-per-trial", "--time", "--num-gpus", "--sets", "--sources")


def _is_under_output_root(path: str) -> bool:
    return any(is_within(path, root) for root in OUTPUT_ROOTS)


@dataclass(frozen=True)
class StepInvocation:
    """A script's arguments for one set. Each invocation has its own manifest."""

    arguments: tuple[str, ...]
    set_name: str

    @property
    def _positional_paths(self) -> list[str]:
        return [os.path.normpath(argument) for argument in self.arguments if not argument.startswith("--")]

    @property
    def output_dir(self) -> str:
        return self._positional_paths[-1]

    @property
    def input_paths(self) -> list[str]:
        """The positional inputs, then the flag values that are paths."""
        values = [argument.partition("=")[2] for argument in self.arguments if argument.startswith("--")]
        flag_paths = [
            os.path.normpath(value)
            for value in values
            if _is_under_output_root(value)
            or os.path.isfile(value)
            or ("/" in value and os.path.isdir(value))
        ]
        return self._positional_paths[:-1] + flag_paths


@dataclass(frozen=True)
class DriverCall:
    driver: str  # step, map or iterate
    options: dict[str, str]  # by name without dashes; the value of a switch is ""
    recipe_dir: Path
    script_name: str  # relative to `recipe_dir`
    arguments: tuple[str, ...]

    @property
    def script(self) -> Path:
        return self.recipe_dir / self.script_name

    @property
    def source_files(self) -> list[Path]:
        """The script, then the files that match the patterns in --sources."""
        patterns = self.options.get("sources", "").split()
        return [self.script, *sorted(*self.recipe_dir.glob(pattern) for pattern in patterns)]

    @property
    def is_editable(self) -> bool:
        return "editable" in self.options

    @property
    def invocations(self) -> list[StepInvocation]:
        if "sets" not in self.options:
            return [StepInvocation(self.arguments, "")]
        return [
            StepInvocation(tuple(argument.replace("SET", set_name) for argument in self.arguments), set_name)
            for set_name in dict.fromkeys(self.options["sets"].split())
        ]

    @property
    def log_dir(self) -> Path:
        """The output's path under exp/log. Several sets share one directory."""
        invocations = self.invocations
        invocation = invocations[0] if len(invocations) == 1 else StepInvocation(self.arguments, "")
        components = Path(invocation.output_dir).parts
        if components[0] == "exp":
            components = components[1:]
        return Path("exp/log", *(component for component in components if component != "SET"))

    @cached_property
    def declared_settings(self) -> list[str]:
        return read_declared_settings(self.script)


def parse_driver_call(driver: str, arguments: list[str], recipe_dir: Path) -> DriverCall:
    remaining = list(arguments)
    options = {}
    while remaining and remaining[0].startswith("--"):
        option = remaining.pop(0)
        if option not in _SWITCH_OPTIONS and not (option in _VALUE_OPTIONS and remaining):
            raise LidrecError(f"{driver} {option}: unknown option or missing value. See utils/drivers.sh.")
        options[option[2:]] = remaining.pop(0) if option in _VALUE_OPTIONS else ""
    if all(argument.startswith("--") for argument in remaining[1:]):
        raise LidrecError(f"{driver} {' '.join(remaining)}: a script and an output directory are required.")
    call = DriverCall(driver, options, recipe_dir, remaining[0], tuple(remaining[1:]))
    output_dirs = [invocation.output_dir for invocation in call.invocations]
    if len(set(output_dirs)) < len(output_dirs):
        raise LidrecError(f"{output_dirs[0]}: several sets would share this output. Put SET in its name.")
    for output_dir in output_dirs:
        if not _is_under_output_root(output_dir):
            raise LidrecError(f"{output_dir}: a step's output must be under data/ or exp/. Change run.sh.")
    return call


def read_declared_settings(script: Path) -> list[str]:
    """Return the SETTINGS list of `script` without importing the script, which can take a second."""
    try:
        module = ast.parse(script.read_bytes(), script)
    except SyntaxError as error:
        raise LidrecError(f"{script}, line {error.lineno}: {error.msg}. Correct the script.") from None
    for statement in reversed(module.body):
        match statement:
            case ast.Assign([ast.Name("SETTINGS")], value) | ast.AnnAssign(ast.Name("SETTINGS"), _, value):
                return _evaluate_names(value, script)
    return []


def _evaluate_names(node: ast.expr | None, script: Path) -> list[str]:
    match node:
        case ast.Constant(str(name)):
            return [name]
        case ast.Starred(value):
            return _evaluate_names(value, script)
        case ast.List(elements) | ast.Tuple(elements):
            return [*_evaluate_names(element, script) for element in elements]
    raise LidrecError(f'{script}: SETTINGS must be a list of string literals, such as ["ubm", "seed"].')
