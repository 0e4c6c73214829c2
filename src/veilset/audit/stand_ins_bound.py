"""What stand-ins do to every attacker. docs/methods/stand-ins.md has the proofs.

A share q of the people keep their released rows, and each of the others gets a made-up one. Then no attacker exceeds

    AUC ≤ U₀ + q (1 + (1 − q) c) (U − U₀)

    U    bounds the AUC on the release without stand-ins
    U₀   bounds it on what a stand-in shares with its person, and is 0.5 where that is nothing
    T    bounds the AUC with which stand-ins can be told from other released rows
    c    = min(1, 4 (T − 0.5) (U + U₀ − 1) / (U − U₀))

The bound holds for every q at once, so q may be chosen after the audit has measured U, U₀ and T.
"""

import math


def distinguishability(telling_apart: float, without: float, shared: float) -> float:
    """c, for T `telling_apart`, U `without` and U₀ `shared`.

    Where nothing is shared it is 4 (T − 0.5). With shared cells it is larger, since the stand-ins that can be told
    apart may all lie among the few people about whom the release tells more than those cells do.
    """
    if without <= shared:
        return 1
    return min(4 * max(telling_apart - 0.5, 0) * (without + shared - 1) / (without - shared), 1)


def auc_bound(kept: float, without: float, shared: float, distinguishable: float) -> float:
    """The bound, for q `kept`, U `without`, U₀ `shared` and c `distinguishable`."""
    return shared + kept * (1 + (1 - kept) * distinguishable) * (without - shared)


def most_kept(limit: float, without: float, shared: float, distinguishable: float) -> float:
    """The largest q whose bound is within `limit`, or 0 where U₀ is over it.

    With r = (limit − U₀) / (U − U₀), it is the smaller root of c q² − (1 + c) q + r = 0.
    """
    if without <= limit:
        return 1
    if shared >= limit:
        return 0
    ratio, slope = (limit - shared) / (without - shared), 1 + distinguishable
    return 2 * ratio / (slope + math.sqrt(slope**2 - 4 * distinguishable * ratio))


def most_kept_for_exposure(limit: float, ratio: float, group_share: float) -> float:
    """The largest q at which a cell that moves a group's odds by `ratio` moves them by `limit` at most.

    The cell holds the shares a of the group and b of the others, so ratio = a / b. Stand-ins fall into it as often as
    everybody does: m = π a + (1 − π) b, for the group's share π. The odds then move by (q a + (1 − q) m) / (q b + (1 −
    q) m).
    """
    if ratio <= limit:
        return 1
    a, b = 1, 1 / ratio
    mixed = group_share * a + (1 - group_share) * b
    return (limit - 1) * mixed / ((limit - 1) * mixed + a - limit * b)
