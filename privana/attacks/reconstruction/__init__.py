"""What a release makes certain: bounds on any expression, and the data sets behind it."""
