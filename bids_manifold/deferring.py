"""This module spares a short job the parts of scipy that another part imports and this package never calls."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager


@contextmanager
def deferring(package: str, *unused: str) -> Iterator[None]:
    """Within this block, the package's imports of the `unused` modules are lazy. They still load if they are used."""

    def is_unused(importer: str | None, module: str, names: Sequence[str] | None) -> bool:
        imported = {module, *(f"{module}.{name}" for name in names or ())}
        return str(importer).startswith(f"{package}.") and not imported.isdisjoint(unused)

    mode, chooser = sys.get_lazy_imports(), sys.get_lazy_imports_filter()
    sys.set_lazy_imports_filter(is_unused)
    sys.set_lazy_imports("all")
    try:
        yield
    finally:
        sys.set_lazy_imports(mode)
        sys.set_lazy_imports_filter(chooser)
