"""Timings beside other tools, and simulated error rates. None of this ships in the package."""
