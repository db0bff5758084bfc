"""Triton's cache of kernels, which also reports to the display those that it lacks."""

from contextlib import ExitStack

from triton import knobs
from triton.runtime.cache import FileCacheManager

from sparring.kernels.compiling import compiling


class _ReportingCache(FileCacheManager):  # type: ignore[misc]
    """Triton makes one for each kernel. If a compile fails, the report ends as this is freed."""

    def __init__(self, key: str, **options: bool) -> None:
        super().__init__(key, **options)
        self._report = ExitStack()

    def get_group(self, filename: str) -> dict[str, str] | None:
        found: dict[str, str] | None = super().get_group(filename)
        if found is None:
            name = filename.removesuffix(".json").lstrip("_")
            self._report.enter_context(compiling(f"triton.{name}"))
        return found

    def put_group(self, filename: str, group: dict[str, str]) -> str:
        self._report.close()
        path: str = super().put_group(filename, group)
        return path


def report_compiles() -> None:
    """A cache of the user's own choice stays."""
    knobs.cache.manager_class = knobs.cache.manager_class or _ReportingCache
