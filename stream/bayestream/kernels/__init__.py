"""How kernels are declared and cached, and the few that every layer above needs."""
