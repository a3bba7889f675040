"""The kinds that read language. Each has a module named as in the config, with its class as `KIND`."""
