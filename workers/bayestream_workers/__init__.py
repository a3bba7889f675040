"""The processes of bayestream: workers, their supervisor, the command line and local servers."""
