"""Stand-ins for pandas' Series, DataFrame and GroupBy. Importing the package registers their rules.

A table keeps a slot for every row and column that it could have. Which are there, and in what order, is
the business of its two axes, so filtering and sorting move no data.
"""

from privana.lifting.frames import arithmetic as arithmetic
from privana.lifting.frames import assignment as assignment
from privana.lifting.frames import categories as categories
from privana.lifting.frames import conversion as conversion
from privana.lifting.frames import counting as counting
from privana.lifting.frames import elementwise as elementwise
from privana.lifting.frames import functions as functions
from privana.lifting.frames import groupby as groupby
from privana.lifting.frames import indexing as indexing
from privana.lifting.frames import joining as joining
from privana.lifting.frames import pivoting as pivoting
from privana.lifting.frames import reductions as reductions
from privana.lifting.frames import relabelling as relabelling
from privana.lifting.frames import selecting as selecting
from privana.lifting.frames import sorting as sorting
