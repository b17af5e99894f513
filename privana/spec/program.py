"""A program: a function, the attacker's prior over its inputs, and what the attacker has seen."""

from __future__ import annotations

import copy
import inspect
import math
import os
import reprlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from privana.errors import SpecificationError
from privana.spec.expressions import Expression, describe, parse
from privana.spec.inputs import Input, checked_name, with_parts
from privana.spec.output_types import OutputType, checked_type
from privana.spec.source_files import function_in
from privana.values.equality import is_number, read_out

_ABSENT: Any = object()


class Dataset:
    """The function's arguments, by position."""

    def __init__(self, input_specs: Sequence[Input]):
        if isinstance(input_specs, Input):
            input_specs = [input_specs]
        if not isinstance(input_specs, list | tuple):
            raise SpecificationError(f"A dataset is a list of priors; got {reprlib.repr(input_specs)}.")
        for position, item in enumerate(input_specs):
            if not isinstance(item, Input):
                raise SpecificationError(
                    f"Item {position} of the dataset is {reprlib.repr(item)}, not a prior. "
                    "Wrap a fixed value in Constant, and a PyMC distribution in Prior."
                )
        self.input_specs = tuple(item for item in input_specs if not item.is_hyper_param)
        self.hyper_params = tuple(item for item in input_specs if item.is_hyper_param)

    def __repr__(self) -> str:
        return f"Dataset({list(self.input_specs)})"


@dataclass(frozen=True)
class Observation:
    """A condition that holds, or with ``equals`` the value of an expression."""

    expression: Expression
    equals: tuple[Any] | None
    precision: float | None
    assumed: bool
    """Whether the attacker knew it before the release."""

    def __str__(self) -> str:
        value = "" if self.equals is None else f" == {reprlib.repr(self.equals[0])}"
        reading = "" if self.precision is None else f" (read with precision {self.precision:g})"
        return f"{describe(self.expression)}{value}{reading}"


class Program:
    """A function to be analysed, with priors for its arguments.

    Parameters
    ----------
    name
        What expressions and traces call the function's result.
    dataset
        A prior for each of the function's arguments, in their order.
    output_type
        The kind of value that the function must return, if it is to be checked.
    function
        The code whose result is published, or the path of a Python file that defines it.
    secret_seeds
        Whether the seeds of generators made outside the function are unknown to the attacker. By default,
        a function that draws from a generator with a guessable seed is refused.
    """

    def __init__(
        self,
        name: str = "output",
        dataset: Dataset | Sequence[Input] | None = None,
        output_type: OutputType | None = None,
        function: Callable[..., Any] | str | os.PathLike[str] | None = None,
        *,
        secret_seeds: bool = False,
    ):
        if not isinstance(name, str):
            raise SpecificationError("The name comes first. Write Program(dataset=[...], function=...).")
        function = function_in(function) if isinstance(function, str | os.PathLike) else function
        if dataset is None or not callable(function):
            raise SpecificationError(
                "A program needs dataset=[priors] and function=, the function to analyse."
            )
        if not isinstance(secret_seeds, bool):
            raise SpecificationError(f"secret_seeds is True or False; got {reprlib.repr(secret_seeds)}.")
        self.name = checked_name(name)
        self.dataset = dataset if isinstance(dataset, Dataset) else Dataset(dataset)
        self.output_type = None if output_type is None else checked_type(output_type)
        self.function: Callable[..., Any] = function
        self.secret_seeds = secret_seeds
        self.observations: tuple[Observation, ...] = ()
        self.options: Any = {}
        """Defaults for the options of its queries. ``calibrate`` steers a measure through them."""
        self.inputs = self._name_inputs()
        """Every prior and joined argument, by name."""

    def _parameter_names(self) -> list[str]:
        count = len(self.dataset.input_specs)
        try:
            signature = inspect.signature(self.function)
        except ValueError:  # some builtins have none
            return [f"input_{i}" for i in range(count)]
        try:
            bound = signature.bind(*range(count))
        except TypeError as error:
            raise SpecificationError(
                f"The dataset has {count} input{'s' * (count != 1)}, which does not fit "
                f"{getattr(self.function, '__name__', 'the function')}{signature}: {error}."
            ) from None
        names = []
        for name, value in bound.arguments.items():
            names += [f"{name}_{i}" for i in range(len(value))] if isinstance(value, tuple) else [name]
        return names

    def _name_inputs(self) -> dict[str, Input]:
        arguments = self.dataset.input_specs
        named: dict[str, Input] = {}
        for item in with_parts([*self.dataset.hyper_params, *arguments]):
            if item.name is not None and named.setdefault(item.name, item) is not item:
                raise SpecificationError(f"Two priors are called {item.name!r}. Give each a name of its own.")
        for parameter, item in zip(self._parameter_names(), arguments):
            if item.name is None and named.setdefault(checked_name(parameter), item) is not item:
                raise SpecificationError(
                    f"{item.description} takes the name of its parameter, {parameter!r}, "
                    "but a prior has that name too. Rename the prior."
                )
        if self.name in named:
            raise SpecificationError(f"An input and the program's output are both called {self.name!r}.")
        return named

    def given(
        self, condition: Expression | None = None, *, output: Any = _ABSENT, precision: float | None = None
    ) -> Program:
        """A new program in which the attacker has also seen that a condition holds, or the whole output."""
        return self._with(condition, output, precision, assumed=False)

    def assuming(
        self, condition: Expression | None = None, *, output: Any = _ABSENT, precision: float | None = None
    ) -> Program:
        """A new program in which the attacker knew this beforehand. It is part of the prior."""
        return self._with(condition, output, precision, assumed=True)

    def add_observation(self, condition: Expression, precision: float | None = None) -> None:
        """``given``, in place. ``precision`` is the standard deviation of Normal noise on an equality."""
        self.observations = self.given(condition, precision=precision).observations

    def unobserved(self) -> Program:
        """The program before the release: with what was assumed, and without what was given."""
        program = copy.copy(self)
        program.observations = tuple(observation for observation in self.observations if observation.assumed)
        return program

    def _with(
        self, condition: Expression | None, output: Any, precision: float | None, assumed: bool
    ) -> Program:
        if (condition is None) == (output is _ABSENT):
            raise SpecificationError("Give either a condition, such as 'output > 3', or output=value.")
        if precision is not None and not (is_number(precision) and 0 <= precision < math.inf):
            raise SpecificationError(
                f"precision must be above 0, or 0 or None for an exact reading; got {precision!r}."
            )
        precision = precision or None
        if condition is None:
            observation = Observation(self.name, (copy.deepcopy(read_out(output)),), precision, assumed)
        else:
            parse(condition, [*self.inputs, self.name])
            observation = Observation(condition, None, precision, assumed)
        program = copy.copy(self)
        program.observations += (observation,)
        return program

    def __repr__(self) -> str:
        function = getattr(self.function, "__name__", type(self.function).__name__)
        lines = [f"Program: {self.name} = {function}({', '.join(self._parameter_names())})"]
        lines += [f"  {name} ~ {item.description}" for name, item in self.inputs.items()]
        lines += [f"  {'assuming' if seen.assumed else 'given'} {seen}" for seen in self.observations]
        return "\n".join(lines)
