"""Rules: what a library function means on random values. Importing the package registers them all."""

from privana.lifting.numpy import algebra as algebra
from privana.lifting.numpy import counting as counting
from privana.lifting.numpy import elementwise as elementwise
from privana.lifting.numpy import folds as folds
from privana.lifting.numpy import indexing as indexing
from privana.lifting.numpy import iterables as iterables
from privana.lifting.numpy import operators as operators
from privana.lifting.numpy import ordering as ordering
from privana.lifting.numpy import reductions as reductions
from privana.lifting.numpy import shapes as shapes
from privana.lifting.numpy import text as text
