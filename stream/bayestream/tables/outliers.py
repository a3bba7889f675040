"""Which bands of a number lie far from the rest. It follows from the moments alone, whatever order they came in."""

import numpy as np

from bayestream.kernels.jit import Array, kernel
from bayestream.tables.moments import FIRST_BAND, M2, MEAN, TOTAL, UNBANDED, Banded, N, merged, moments_at

# The body of the values is the bands that are left when this share, or else one value, is cut from each end.
TAIL = 0.15
# A band is usual within this many deviations of the body, or this many times as far out as the last usual one.
# So a long tail is followed to its end, and only what lies beyond a gap is left out.
FAR, FURTHER = 6.0, 4.0
# A few values say little of the spread, so with this many the range is twice as wide.
FEW = 20.0


@kernel
def usual_range(moments: Array, column: int) -> tuple[float, float]:
    total = 0.0
    for row in range(UNBANDED, len(moments)):
        total += moments[row, N, column]
    if total < 3:
        return -np.inf, np.inf
    tail, below, body = max(TAIL * total, 1.0), 0.0, moments_at(moments, UNBANDED, column)
    first, last, banded = len(moments), 0, total - body[N]
    for row in range(FIRST_BAND, len(moments)):
        own = moments[row, N, column]
        if own and below + own > tail and banded - below > tail:
            first, last, body = min(first, row), row, merged(body, moments_at(moments, row, column))
        below += own
    if not body[N]:
        return -np.inf, np.inf
    centre, slack, spread = body[MEAN], 1 + FEW / total, FAR * np.sqrt(body[M2] / body[N])
    down = up = spread * slack
    for outward in range(len(moments) - FIRST_BAND):
        row = FIRST_BAND + outward
        gap, own = moments[row, MEAN, column] - centre, moments[row, N, column]
        # A body of one value has no spread to judge by, so there it takes a second record to make a value usual.
        if own and (gap <= up or first <= row <= last or (own >= 2 and not up)):
            up = max(up, FURTHER * slack * gap)
        row = len(moments) - 1 - outward
        gap, own = centre - moments[row, MEAN, column], moments[row, N, column]
        if own and (gap <= down or first <= row <= last or (own >= 2 and not down)):
            down = max(down, FURTHER * slack * gap)
    return centre - down, centre + up


@kernel
def leave_out_outliers(table: Banded, low: float, high: float, kept: Array) -> bool:
    """Fills in [moment, class] without the bands that are unusual both in all and for their class.

    Returns False, and does nothing, if no band is outside the range.
    """
    moments, has_outliers = table.moments, False
    for row in range(FIRST_BAND, len(moments)):
        has_outliers |= table.pooled[row, N, 0] > 0 and not low <= table.pooled[row, MEAN, 0] <= high
    for column in range(kept.shape[1] if has_outliers else 0):
        own, is_touched = moments_at(moments, TOTAL, column), False
        for row in range(FIRST_BAND, len(moments)):
            is_touched |= moments[row, N, column] > 0 and not low <= table.pooled[row, MEAN, 0] <= high
        if is_touched:
            (own_low, own_high), own = usual_range(moments, column), moments_at(moments, UNBANDED, column)
            for row in range(FIRST_BAND, len(moments)):
                if low <= table.pooled[row, MEAN, 0] <= high or own_low <= moments[row, MEAN, column] <= own_high:
                    own = merged(own, moments_at(moments, row, column))
        kept[N, column], kept[MEAN, column], kept[M2, column] = own
    return has_outliers
