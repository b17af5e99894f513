"""The errors that privana raises. Each message says what to do next."""


class PrivanaError(Exception):
    """Base of every error that privana raises."""


class SpecificationError(PrivanaError, ValueError):
    """A prior, name, expression, file or argument is not valid."""


class ProgramError(PrivanaError):
    """The analysed function raised. The message shows the input, and the cause is chained."""


class ImpossibleObservation(PrivanaError):
    """The evidence is proven to have probability zero."""


class InferenceError(PrivanaError):
    """No trustworthy answer was reached."""


class TooLarge(InferenceError):
    """A stated limit would be passed. Raised before the memory is taken."""


class OutOfTime(InferenceError):
    """The time limit passed before there was any answer."""


class NotFound(InferenceError):
    """No draw met the observations, which does not prove that none can."""


class Declined(Exception):
    """An engine or an estimator does not apply, or would cost too much. The next one is asked.

    The message says why, in the user's terms.
    """


class BeyondTails(Declined):
    """Nothing meets the conditions, as far out as the tails of the priors and the noise can be listed."""
