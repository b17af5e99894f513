"""Rules: what a library function means on random values. Importing the package registers them all."""

from privana.lifting.rules import algebra as algebra
from privana.lifting.rules import counting as counting
from privana.lifting.rules import elementwise as elementwise
from privana.lifting.rules import folds as folds
from privana.lifting.rules import indexing as indexing
from privana.lifting.rules import iterables as iterables
from privana.lifting.rules import operators as operators
from privana.lifting.rules import ordering as ordering
from privana.lifting.rules import reductions as reductions
from privana.lifting.rules import shapes as shapes
