"""The recent records, remembered so that each can be labelled later and is learned only once."""
