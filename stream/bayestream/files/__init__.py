"""Files as people have them: configs, and records read as the messages that `send` would produce."""
