"""The machine: files, locks, processes, memory and devices."""
