"""Each forecast's own loss, as a table to certify."""

import numpy as np

from jaxll._core.checks import Range
from jaxll.data._batches import Batch
from jaxll.data._forecasts import Forecasts
from jaxll.data._losses import Losses
from jaxll.data._magnitudes import check_magnitudes
from jaxll.data._ranges import checked_range, fit_range, rescaling_note
from jaxll.data._scoring import Loss


def own_losses(
    table: Forecasts, loss: Loss, loss_range: Range | None, *, rescale: bool, clip: bool
) -> Losses:
    """Score the rows with a target. A certificate is hindsight, so they all set the range."""
    known = np.flatnonzero(~np.isnan(table.target))
    if not len(known):
        raise ValueError(f"{table._place(0, -1)}: no row has a target")
    if loss_range is None and clip:
        raise ValueError("clip needs a loss range to clip to")
    check_magnitudes(Batch.of(table, [None], [known], (1, len(known))), loss)
    losses = loss(loss.errors(table.forecasts[known], table.target[known, None]))
    low, high = checked_range(loss_range or (0.0, np.nanmax(losses) or 1.0))
    notes = list(table.notes)
    if len(known) < len(table.target):
        notes.append(f"rows with no target, which are left out: {len(table.target) - len(known):,}")
    if loss_range is None:
        notes.append(f"the loss range [0, {high:g}] is taken from the whole table")
    notes += fit_range(losses, lambda t, j: table._place(int(known[t]), j), low, high, clip=clip)
    if rescale:
        notes.append(rescaling_note(low, high))
        losses, low, high = (losses - low) / (high - low), 0.0, 1.0
    awake = ~np.isnan(losses)
    return Losses(
        losses=np.where(awake, losses, low),
        awake=None if awake.all() else awake,
        loss_range=(low, high),
        names=table.names,
        notes=tuple(notes),
    )
