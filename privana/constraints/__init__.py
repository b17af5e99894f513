"""Linear equations in whole numbers: proven bounds on each unknown, and solutions that attain them."""
