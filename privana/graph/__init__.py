"""The computation graph of one draw: the single form of a program that every engine reads."""
