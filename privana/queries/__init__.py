"""Questions about a program or a trace: an expression goes in, and an ``Estimate`` comes out."""
