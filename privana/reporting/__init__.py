"""A page about a release, for a reader who is no statistician."""
