"""`agnostic-loader cache`."""

from typing import Any

import click

from agnostic_loader.cli import options
from agnostic_loader.index import pruning
from agnostic_loader.storage.cache import downloads
from agnostic_loader.storage.cache.folder import cache_directory

_MOST_SOURCES_SHOWN = 20


@click.command()
@click.option("--prune", is_flag=True, help="Remove what no source uses any more.")
@click.option(
    "--unused-days",
    "days",
    type=click.FloatRange(min=0),
    default=30,
    show_default=True,
    help="What has not been used for this long is pruned too.",
)
@options.json_option
def cache(prune: bool, days: float, as_json: bool) -> None:
    """Show what the cache holds. Pruning leaves what running jobs have marked as in use."""
    entries = (pruning.prune if prune else pruning.contents)(days)
    kinds = {kind: _totals([e for e in entries if e.kind == kind]) for kind in pruning.KINDS}
    total, sources = _totals(entries), _sources(entries)
    last = "pruned" if prune else "to prune"
    lines = [str(cache_directory()), f"{'':<10}{'files':>10}{'size':>12}{'in use':>12}{last:>12}"]
    for kind, own in {**kinds, "all": total}.items():
        sizes = (_format_size(own[key]) for key in ("bytes", "bytes_in_use", "bytes_prunable"))
        lines.append(f"{kind:<10}{own['files']:>10,}" + "".join(f"{size:>12}" for size in sizes))
    lines.append(f"Downloads are limited to {_format_size(limit := downloads.cache_limit())}.")
    if sources:
        lines += [
            "",
            "Indexes, each with the copies that it reads (some may share one):",
        ]
    for each in sources[:_MOST_SOURCES_SHOWN]:
        state = "in use" if each["in_use"] else f"last used {each['idle_days']:.0f} day(s) ago"
        state = f"{last}: {each['prune_reason']}" if each["prune_reason"] else state
        name = f"{each['source']}, {each['records']:,} record(s)"
        lines.append(f"{_format_size(each['bytes']):>10}  {name}  ({state})")
    if len(sources) > _MOST_SOURCES_SHOWN:
        lines.append(f"and {len(sources) - _MOST_SOURCES_SHOWN:,} more, which --json lists")
    if total["bytes_prunable"] and not prune:
        flags = f"--prune --unused-days {days:g}" if options.is_given("days") else "--prune"
        lines += ["", f"{flags} would free {_format_size(total['bytes_prunable'])}."]
    figures = {"folder": str(cache_directory()), "pruned": prune, "download_limit": limit, **total}
    options.report(figures | {"kinds": kinds, "sources": sources}, lines, as_json)


def _totals(entries: list[pruning.Entry]) -> dict[str, int]:
    return {
        "files": len(entries),
        "bytes": sum(entry.size for entry in entries),
        "bytes_in_use": sum(entry.size for entry in entries if entry.in_use),
        "bytes_prunable": sum(entry.size for entry in entries if entry.prune_reason),
    }


def _sources(entries: list[pruning.Entry]) -> list[dict[str, Any]]:
    """The figures of each cached index, largest first."""
    copies = {entry.path.name: entry for entry in entries if entry.kind == "copy"}

    def size(index: pruning.Entry) -> int:
        """An index's bytes with its copies'. If it is pruned, only pruned copies count."""
        own = [copies[name] for name in index.copies & copies.keys()]
        return index.size + sum(
            copy.size for copy in own if copy.prune_reason or not index.prune_reason
        )

    sources: list[dict[str, Any]] = [
        {
            "source": entry.source or entry.path.name,
            "bytes": size(entry),
            "records": entry.records,
            "idle_days": entry.idle_days,
            "in_use": entry.in_use,
            "prune_reason": entry.prune_reason,
        }
        for entry in entries
        if entry.kind == "index"
    ]
    return sorted(sources, key=lambda each: -each["bytes"])


def _format_size(count: int) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:,.1f} {unit}"
    return f"{count} B"
