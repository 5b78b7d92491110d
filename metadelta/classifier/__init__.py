"""A classifier from the user's own images, on the same encoders and decoders."""
