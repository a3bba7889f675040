"""The command line, with `promote` rigged to die after a step: python rigged_promotion.py STEP ARGUMENT..."""

import sys

from rigged_worker import strike_after

from bayestream.service import promotion
from bayestream_workers.cli import main


class Producer(promotion.Producer):
    """Unlike the one written in C, its methods can be wrapped."""


if __name__ == "__main__":
    step, promotion.Producer = sys.argv.pop(1), Producer
    strike_after(Producer if hasattr(Producer, step) else promotion, step)
    main()
