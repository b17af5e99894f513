"""Stand-ins for pandas' Series, DataFrame and GroupBy. Importing the package registers their rules.

A table keeps a slot for every row and column that it could have. Which are there, and in what order, is
the business of its two axes, so filtering and sorting move no data.
"""

from privana.lifting.pandas import arithmetic as arithmetic
from privana.lifting.pandas import assignment as assignment
from privana.lifting.pandas import categories as categories
from privana.lifting.pandas import conversion as conversion
from privana.lifting.pandas import counting as counting
from privana.lifting.pandas import elementwise as elementwise
from privana.lifting.pandas import functions as functions
from privana.lifting.pandas import groupby as groupby
from privana.lifting.pandas import indexing as indexing
from privana.lifting.pandas import joining as joining
from privana.lifting.pandas import pivoting as pivoting
from privana.lifting.pandas import reductions as reductions
from privana.lifting.pandas import relabelling as relabelling
from privana.lifting.pandas import selecting as selecting
from privana.lifting.pandas import sorting as sorting
from privana.lifting.pandas import text as text
