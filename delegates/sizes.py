"""Arithmetic on sizes that the back ends share."""


def power_of_two_at_most(count: int) -> int:
    """It is 1 for any count below that."""
    return 1 << (max(count, 1).bit_length() - 1)
