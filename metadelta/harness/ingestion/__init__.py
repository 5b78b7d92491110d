"""The ingestion program: it meta-trains and meta-tests a submission."""
