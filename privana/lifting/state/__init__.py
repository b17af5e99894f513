"""What the user's code holds between calls: finding it, copying it, and resetting the copy for each draw."""
