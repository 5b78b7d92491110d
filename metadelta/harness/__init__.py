"""Running and scoring anybody's submission."""
