"""All that spends time: the timer, measured costs, the planner and the deadline guard."""
