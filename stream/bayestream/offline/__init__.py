"""Work on files that needs no servers."""
