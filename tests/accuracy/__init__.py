"""The shipped configs on public data. All of these are long tests."""
