"""What the HTTP and spamd doors share: a copy of each model to answer from, and a way onto its topics."""
