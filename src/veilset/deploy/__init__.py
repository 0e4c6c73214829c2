"""Running a release in the user's own stack."""
