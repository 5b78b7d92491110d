"""Training an encoder from scratch on labelled images or vectors."""
