"""The lifelong rules as plain float64 loops. Losses are [K, n, G, H] unless said otherwise."""

import collections

import numpy as np

from tests.learners.experts import reference as experts


def ada_hedge(losses):
    count = losses.shape[1]
    return experts.play(experts.ada_hedge(np.full(count, 1 / count)), losses)


def each_task(rule, losses):
    """Within-task weights [K, n, G, H] of a rule that restarts."""
    return np.array([[rule(rows) for rows in task.swapaxes(0, 1)] for task in losses]).swapaxes(
        1, 2
    )


def _arbitrate(advice, losses):
    """Advice [3, K, n, M] on losses [K, n, M], mixed by one AdaHedge over all rounds."""
    suffered = (advice * losses).sum(-1)
    # Equal advisers must tie exactly, as they do when computed in one way.
    trust = ada_hedge((suffered - suffered[0]).round(14).reshape(3, -1).T)
    return (trust.T.reshape(*suffered.shape, 1) * advice).sum(0)


def adaptive(losses):
    plain = each_task(ada_hedge, losses)
    counts = np.arange(1, losses.shape[1] + 1)[:, None, None]
    average = (counts * plain).cumsum(1) / counts.cumsum(0)
    advice = np.array([plain, plain**4 / (plain**4).sum(-1, keepdims=True), average])
    rows = range(losses.shape[2])
    within = np.stack([_arbitrate(advice[:, :, :, g], losses[:, :, g]) for g in rows], 2)
    online = (within * losses).sum(-1)
    overall = ada_hedge(np.concatenate(online)).reshape(online.shape)
    local = np.array([ada_hedge(task) for task in online])
    held = np.broadcast_to(overall[:, :1], online.shape)
    return _arbitrate(np.array([overall, local, held]), online), within


def stand_in(expert, time, parents, births):
    while births[expert] > time:
        expert = parents[expert]
    return expert


def branching_hedge(losses, parents, births):
    """Losses [T, M], of which only the living experts' are read."""
    totals, branchings, played = {i: 0.0 for i, birth in enumerate(births) if birth == 0}, 0, []
    for t, loss in enumerate(losses):
        born = {i: totals[parents[i]] for i, birth in enumerate(births) if birth == t > 0}
        totals, branchings = totals | born, branchings + bool(born)
        rate = np.sqrt((branchings + 1) * np.log(len(totals)) / (t + 1))
        weights = np.array(
            [np.exp(-rate * totals.get(i, 0)) * (i in totals) for i in range(len(loss))]
        )
        played.append(weights / weights.sum())
        totals = {i: total + loss[i] for i, total in totals.items()}
    return np.array(played)


def branching_prod(losses, parents, births):
    """Likewise, with a weight for each (expert, rate) in a dictionary."""
    mass, played = {(i, 1.0): 1.0 for i, birth in enumerate(births) if birth == 0}, []
    for t, loss in enumerate(losses, 1):
        weights = np.zeros(len(loss))
        for (i, rate), value in mass.items():
            weights[i] += rate * value
        played.append(weights / weights.sum())
        rates = [2.0**-j for j in range(int(np.log2(t + 1)) + 1)]
        pairs = [(i, rate) for i, birth in enumerate(births) if birth <= t for rate in rates]
        share = 1 / (t + 1) ** 2
        mass = {
            (i, rate): share / len(pairs)
            + (1 - share) * value * (1 + rate * (played[-1] @ loss - loss[i]))
            for (i, rate), value in mass.items()
        }
        slowest = min(rate for _, rate in mass)
        sources = [(stand_in(i, t - 1, parents, births), max(rate, slowest)) for i, rate in pairs]
        heirs = collections.Counter(sources)
        mass = {pair: mass[old] / heirs[old] for pair, old in zip(pairs, sources, strict=True)}
    return np.array(played)
