"""The time that is kept back for work that is not measured."""

MARGIN = 1.15  # On every measured cost, for a machine that runs slower later.
SAVING_SECONDS = 3.0  # To save a learner, and load it again for meta-testing.
EXIT_SECONDS = 1.5  # For a command to write its last file and exit.
FOREIGN_HARNESS_SECONDS = 5.0  # For another harness to write its results after the last task.
HEAD_SHARE = 0.2  # To fit a classifier's head, as a share of the time to embed its examples.
