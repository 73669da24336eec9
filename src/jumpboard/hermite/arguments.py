"""The ranges of the memory, the rank and the depth."""

from jumpboard.arguments import real_number, shown, whole_number

MAX_DEPTH = 2**22
MAX_RANK = 1_000
MAX_VALUES = 2**30
MAX_SEED = 2**64 - 1


def checked_alpha(alpha: object) -> float:
    if not 0 < real_number(alpha) < 1:
        raise ValueError(
            f"alpha must lie strictly between 0 and 1, where the memory is long; got {shown(alpha)}. "
            "For independent layers use torch.nn.init, with the residual scale L ** -0.5."
        )
    return real_number(alpha)


def checked_rank(q: object) -> int:
    return whole_number("The Hermite rank q", q, 1, MAX_RANK)


def checked_depth(depth: object) -> int:
    return whole_number("depth", depth, 1, MAX_DEPTH)
