"""The scoring program, its report, and the comparison of runs."""
