"""What privana makes of a program, in words."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from privana.engines import choice
from privana.engines.request import Request
from privana.errors import ImpossibleObservation
from privana.graph import build
from privana.graph.node import Node
from privana.inference.doubts import analyse_closely
from privana.lifting.lift import BlackBoxNote, NoiseNote
from privana.lifting.model import Model
from privana.spec.expressions import Expression, describe
from privana.spec.program import Program
from privana.values.canonical import canonical


@dataclass(frozen=True)
class Explanation:
    program: str
    black_boxes: tuple[BlackBoxNote, ...]
    noise: tuple[NoiseNote, ...]
    assumptions: tuple[str, ...]
    question: str
    """The question that the engines were asked. Another question may go to another engine."""
    engine: str
    reasons: dict[str, str]
    """Why each exact engine that was asked declined."""

    @property
    def traced(self) -> bool:
        """Whether nothing runs as a black box."""
        return not self.black_boxes

    def __repr__(self) -> str:
        lines = [self.program, ""]
        if self.traced:
            lines.append("All of the code was traced, and checked against the real function.")
        for box in self.black_boxes:
            lines.append(f"Black box{_at(box.where)}: {box.what} runs once for each draw.")
            lines += [f"    {box.line}"] * bool(box.line) + [f"  Why: {box.reason.rstrip('.')}."]
            lines += ["  It may draw noise of its own, so each run counts as a fresh draw."] * box.noisy
        for noise in self.noise:
            times = f", {noise.count:,} times" * (noise.count > 1)
            lines.append(f"Noise{_at(noise.where)}: {noise.name} ~ {noise.description}{times}")
        if not self.noise and not any(box.noisy for box in self.black_boxes):
            lines.append("No noise was found.")
        lines += [f"Assumed: {assumption}" for assumption in self.assumptions]
        lines.append(f"Engine for {self.question}: {self.engine}.")
        return "\n".join(lines + [f"  Not {name}: {reason}." for name, reason in self.reasons.items()])


def _at(where: str) -> str:
    return f" ({where})" if where else ""


def explain(program: Program, secret: Expression | None = None) -> Explanation:
    """Say what was traced, what runs as a black box and why, which noise was found, and which engine answers.

    The engines are asked for the belief about ``secret``. Without one, they are asked for draws given the
    observations or, if there are none, for the distribution of the output.
    """
    return analyse_closely(program, lambda model: _explained(model, secret))


def _explained(model: Model, secret: Expression | None) -> Explanation:
    code = list(model.lifted)
    targets: list[Node] | None = None
    question = "draws given the observations"
    if secret is not None or not model.conditions:
        secret = model.program.name if secret is None else secret
        question, targets = f"the distribution of {describe(secret)}", canonical(model.express(secret))
    engine, reasons = _engine(model, targets)
    return Explanation(
        repr(model.program),
        tuple(box for lifted in code for box in lifted.black_boxes),
        tuple(noise for lifted in code for noise in lifted.noise),
        tuple(dict.fromkeys(words for lifted in code for words in lifted.assumptions)),
        question,
        engine,
        reasons,
    )


def _engine(model: Model, targets: list[Node] | None) -> tuple[str, dict[str, str]]:
    request, rng = Request(tuple(targets or [build.TRUE]), model.conditions), np.random.default_rng(0)
    try:
        chosen = choice.choose(
            request,
            "auto",
            gaussian=lambda engine: engine.joint(request),
            discrete=lambda engine, budget: (
                engine.sample(request, 1, rng, budget) if targets is None else engine.joint(request, budget)
            ),
        )
    except ImpossibleObservation as error:
        return f"none. {str(error).rstrip('.')}", {}
    sampler = (
        "rejection if matches are common, and otherwise MCMC" if model.conditions else "forward simulation"
    )
    return f"{chosen.engine} (exact)" if chosen.engine else sampler, chosen.reasons
