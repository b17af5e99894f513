"""Files and frames as labelled tables: from a sheet of text, to a listing of cells, to arrays."""
