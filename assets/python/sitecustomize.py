"""Redirects imports from the user's checkout to a worktree, whichever install points there."""

import importlib.machinery
import importlib.util
import os
import sys

DIRECTORY = os.path.dirname(os.path.abspath(__file__))
with open(os.path.join(DIRECTORY, "cantata-paths"), "rb") as paths_file:
    CHECKOUT, WORKTREE = map(os.fsdecode, paths_file.read().split(b"\0"))


def is_within(path, directory):
    return (path + os.sep).startswith(directory + os.sep)


def redirect_path(path):
    """Returns the worktree's equivalent of a source path in the checkout, or else `path`."""
    real = os.path.realpath(path)
    interpreter = os.path.realpath(sys.base_prefix)
    is_standard_library = is_within(interpreter, CHECKOUT) and is_within(real, interpreter)
    is_installed = is_standard_library or "site-packages" in real.split(os.sep)
    if is_installed or is_within(real, WORKTREE) or not is_within(real, CHECKOUT):
        return path
    return WORKTREE + real[len(CHECKOUT) :]


class RedirectingFinder:
    """Wraps the import hook of an editable install."""

    def __init__(self, finder):
        self.finder = finder

    def __getattr__(self, name):
        return getattr(self.finder, name)

    def find_spec(self, name, path=None, target=None):
        spec = self.finder.find_spec(name, path, target)
        if spec is None or not spec.has_location or redirect_path(spec.origin) == spec.origin:
            return spec
        origin = redirect_path(spec.origin)
        return importlib.util.spec_from_file_location(name, origin) if os.path.exists(origin) else None


def redirect_imports():
    sys.path[:] = [redirect_path(entry) if os.path.isabs(entry) else entry for entry in sys.path]
    sys.meta_path[:] = [
        RedirectingFinder(finder) if "editable" in getattr(finder, "__module__", "") else finder
        for finder in sys.meta_path
    ]
    # The tables of setuptools' hooks also cover namespace packages, and files that are new.
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable__") and hasattr(module, "MAPPING"):
            module.MAPPING = {key: redirect_path(path) for key, path in module.MAPPING.items()}
            for paths in getattr(module, "NAMESPACES", {}).values():
                paths[:] = map(redirect_path, paths)


def run_shadowed_module():
    """Runs the `sitecustomize` that Python would have run without this one."""
    entries = [entry for entry in sys.path if not os.path.exists(os.path.join(entry, "cantata-paths"))]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", entries)
    if spec is not None and spec.loader is not None:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


redirect_imports()
run_shadowed_module()
