from . import networks as networks
from . import tables as tables
from .errors import ImpossibleObservation as ImpossibleObservation
from .errors import InferenceError as InferenceError
from .errors import PrivanaError as PrivanaError
from .errors import ProgramError as ProgramError
from .errors import SpecificationError as SpecificationError
from .errors import TooLarge as TooLarge
from .estimate import Estimate as Estimate

__version__: str
