"""Running and scoring any submission; and MetaDelta as a submission."""
