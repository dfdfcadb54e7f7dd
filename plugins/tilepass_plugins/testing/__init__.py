"""The test kit for plugin authors. Public; the project's own tests use it too."""

from tilepass_plugins.testing.checks import check_kernel, check_passes

__all__ = ["check_kernel", "check_passes"]
