"""`metadelta serve`: a classifier behind HTTP, with a page to try it and to teach it."""
