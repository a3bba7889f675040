"""The fault suite. `python -m faults`, from the tests folder, runs its long form."""
