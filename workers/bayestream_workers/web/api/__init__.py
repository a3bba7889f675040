"""The HTTP door: predictions and labels on request."""
