"""The papers' protocol: several methods on the same tasks, with each image embedded once."""
