"""Clean-up."""


def remove_unused(rewriter):
    pass
