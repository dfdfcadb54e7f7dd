"""The straight-line program on which IR speed is measured, in no IR's terms."""

import random
from typing import NamedTuple


class Step(NamedTuple):
    """An operation on earlier values. Values 0 and 1 are the arguments; each step adds one."""

    name: str
    left: int
    right: int


def program(operations: int) -> list[Step]:
    """In each ten operations, one repeats another and one is dead. The last is the result."""
    choose, steps, live = random.Random(0), list[Step](), [0, 1]
    for number in range(operations):
        if number % 10 == 3:
            steps.append(steps[-1])
        elif number % 10 == 4:
            steps.append(Step("mul", live[-1], live[-2]))
        elif number % 10 == 7:
            steps.append(Step("sub", live[-1], 0))
            continue
        else:
            steps.append(Step(choose.choice(["add", "mul"]), live[-1], choose.choice(live[-9:-1])))
        live.append(number + 2)
    return steps
