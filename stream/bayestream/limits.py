"""Fixed limits. docs/guarantees.md states each one."""

RECORD_BYTES = 32 << 20
# Room for a largest record with its key, headers and framing.
KAFKA_MESSAGE_BYTES = RECORD_BYTES + (1 << 20)
KEY_BYTES = 64 << 10
JSON_DEPTH = 64
# Each may become a Python object of a hundred bytes.
JSON_VALUES = 500_000
MIME_DEPTH = 64
MIME_PARTS = 1000
HTML_TAGS = HTML_ENTITIES = 2_000_000
LABEL_BYTES = 64 << 10
# Of ids, labels, sequences, categories and ready-made tokens.
NAME_CHARS = 256
WORD_BYTES = 64
TOKENS_PER_FIELD = 10_000
# The ledger has two bits for each, to say what was counted.
NEAR_ERROR_FIELDS = 32
# Spans of the rows of files that were sent.
RECEIPTS = 100_000
WAITING_LABELS = 50_000
# Squares of numbers this large can still be summed.
NUMBER = 1e100
# A checkpoint of this many cells holds Redis for under 50 ms, even on a busy machine.
CHECKPOINT_CELLS = 12_000
# Past this, little more would fit in it.
FULL_CHECKPOINT_CELLS = 10_500
# A table is cleared within one checkpoint. One that has grown past this is pruned instead.
CLEARED_CELLS = 5000
