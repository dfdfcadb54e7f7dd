"""What rewritten code calls."""


class Runtime:
    returned_at = None

    def __init__(self, trace):
        self.trace = trace

    def converted(self, function):
        return function
