"""`bayestream demo`: three synthetic streams through throwaway servers."""
