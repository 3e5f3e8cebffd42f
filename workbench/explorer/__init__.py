"""A live error map for JupyterLab, which measures again whatever is zoomed into."""

from workbench.explorer.app import Explorer, explore

__all__ = ["Explorer", "explore"]
