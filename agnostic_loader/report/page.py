"""A report as one HTML page, with its pictures and sounds inside it and no script."""

import base64
import html
import re
import struct
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from agnostic_loader.basics.aliases import Array
from agnostic_loader.dsp.resampling import resample
from agnostic_loader.errors.redaction import redacted
from agnostic_loader.formats.audio.encoding import encode_wav
from agnostic_loader.report.contents import SECONDS_PLAYED, Contents, Shown, ShownBatch, Sound

_MOST_ROWS, _MOST_FIELDS, _MOST_CHARACTERS, _MOST_LINES = 64, 8, 600, 150
_PICTURE_WIDTH, _PICTURE_HEIGHT, _WAVE_HEIGHT, _BINS = 900, 128, 48, 40
_PLAYED_RATES = (8000, 24_000)
_COLOURS = [(16, 12, 48), (88, 24, 112), (188, 56, 88), (248, 144, 32), (252, 252, 180)]
_POLICY = "default-src 'none'; img-src data:; media-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem;
  color: #1c1c24; background: #fff }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #ccd } h3 { margin: 1.8rem 0 .4rem }
table { border-collapse: collapse } th, td { padding: .15rem 1.2rem .15rem 0; text-align: right }
th:first-child, td:first-child { text-align: left } th { border-bottom: 1px solid #ccd }
pre { white-space: pre-wrap; background: #f4f4f8; padding: .7rem; font-size: 13px }
bdi { white-space: pre-wrap; overflow-wrap: anywhere } small, .label { color: #556 }
.record { border-top: 1px solid #e2e2ea; padding: .6rem 0 }
.line { display: grid; grid-template-columns: 9rem minmax(0, 1fr); gap: .6rem; margin: .2rem 0 }
.padded { background: repeating-linear-gradient(135deg, #eee 0 5px, #ccc 5px 6px) }
.padded img { display: block; height: 72px } audio { height: 32px; vertical-align: middle }
.bars { display: flex; align-items: end; gap: 1px; height: 8rem; border-bottom: 1px solid #556 }
.bars div { flex: 1; background: #4868b0 } .ends { display: flex; justify-content: space-between }
"""


def render(contents: Contents, title: str) -> str:
    body = [f"<h1>{_text(title)}</h1>", _verbatim(contents.description)]
    body += ["<details><summary>The pipeline</summary>", _verbatim(contents.pipeline), "</details>"]
    if contents.sources:
        head = "Source", "Records", "Hours", "Share of records", "Share of hours"
        rows = (
            (
                s["name"],
                f"{s['records']:,}",
                f"{s.get('own_hours', 0):,.3f}",
                f"{s['share']:.1%}",
                f"{s.get('share_of_hours', 0):.1%}",
            )
            for s in sorted(contents.sources, key=lambda source: -source["share"])
        )
        body += ["<h2>Sources</h2>", _table(head, rows)]
    if len(contents.lengths):
        body += ["<h2>Lengths</h2>", _histogram(contents.lengths, contents.unit)]
    if contents.shapes:
        rows_of_shapes = (
            (
                ", ".join(f"{name} {size:,}" for name, size in s["sizes"].items()),
                f"{s['steps']:,}",
                ("at least " if s["is_bound"] else "") + f"{s['padding']:.1%}",
            )
            for s in contents.shapes
        )
        head_of_shapes = "Shape", "Steps", f"Padding of {contents.shapes[0]['of']}"
        body += ["<h2>Shapes</h2>", _table(head_of_shapes, rows_of_shapes)]
    body.append(
        f"<h2>Batches</h2><p>Padding is hatched. Each sound is the first {SECONDS_PLAYED} s. "
        "The augmented one is the audio before the front end, where that differs.</p>"
    )
    body += map(_batch, contents.batches)
    body += ["<h2>Records to check</h2>"] if contents.suspects else []
    for heading, records in contents.suspects.items():
        body += [f"<h3>{_text(heading)}</h3>", *(_record(each, {}) for each in records)]
    return "\n".join(
        [
            '<!doctype html><html lang="en"><head><meta charset="utf-8">',
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
            '<meta name="viewport" content="width=device-width"><link rel="icon" href="data:,">',
            f"<title>{_escaped(title)}</title><style>{_STYLE}</style></head><body>",
            *body,
            "</body></html>\n",
        ]
    )


def _escaped(value: object) -> str:
    text = redacted(str(value))
    text = text if len(text) <= _MOST_CHARACTERS else text[:_MOST_CHARACTERS] + "…"
    return html.escape(re.sub(r"[\0-\x08\x0b-\x1f\x7f-\x9f]", lambda m: ascii(m[0])[1:-1], text))


def _text(value: object) -> str:
    """A user's text, whose direction of writing does not spread to what is around it."""
    return f"<bdi>{_escaped(value)}</bdi>"


def _verbatim(text: str) -> str:
    return "<pre>" + "\n".join(map(_escaped, text.split("\n")[:_MOST_LINES])) + "</pre>"


def _table(head: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    rows = list(rows)
    lines = ["".join(f"<th>{_text(cell)}</th>" for cell in head)]
    lines += ("".join(f"<td>{_text(cell)}</td>" for cell in row) for row in rows[:_MOST_ROWS])
    lines += [f"<td>and {len(rows) - _MOST_ROWS:,} more</td>"] if rows[_MOST_ROWS:] else []
    return "<table>" + "".join(f"<tr>{line}</tr>" for line in lines) + "</table>"


def _histogram(values: Array, unit: str) -> str:
    counts, edges = np.histogram(values, _BINS if np.ptp(values) > 1e-6 else 1)
    bars = "".join(
        f'<div style="height:{max(count / counts.max(), 0.01 * (count > 0)):.1%}" '
        f'title="{count:,} from {low:.2f} to {high:.2f}"></div>'
        for count, low, high in zip(counts, edges, edges[1:], strict=False)
    )
    ends = "".join(
        f"<small>{edge:,.2f} {unit}</small>" for edge in np.linspace(edges[0], edges[-1], 5)
    )
    return f'<div class="bars">{bars}</div><div class="ends">{ends}</div>'


def _batch(batch: ShownBatch) -> str:
    rows = ((name, shape, batch.dtypes[name]) for name, shape in batch.shapes.items())
    table = (
        _table(("Key", "Shape", "Type"), rows) if batch.shapes else "<p>It has a bad record.</p>"
    )
    records = "".join(_record(each, batch.widths) for each in batch.records)
    return f'<section class="batch"><h3>Step {batch.step:,}</h3>{table}{records}</section>'


def _record(record: Shown, widths: dict[str, int]) -> str:
    lines = (
        [] if record.text is None else [("text", f'<span class="text">{_text(record.text)}</span>')]
    )
    for name, values in list(record.fields.items())[:_MOST_FIELDS]:
        if values.size and name in widths and (values.ndim > 1 or values.dtype.kind == "f"):
            style = f"width:{min(1, len(values) / widths[name]):.1%}"
            image = f'<img alt="{_escaped(name)}" style="{style}" src="{_picture(values)}">'
            lines.append((name, f'<div class="padded">{image}</div>'))
        elif values.size:
            numbers = " ".join(
                f"{n:.6g}" if isinstance(n, float) else str(n)
                for n in values.ravel()[:100].tolist()
            )
            lines.append((name, f"<small>{numbers}{' …' if values.size > 100 else ''}</small>"))
        if name in record.decoded:
            lines.append(
                (f"{name}, decoded", f'<span class="decoded">{_text(record.decoded[name])}</span>')
            )
    lines += [
        (title, _player(sound)) for title, sound in record.sounds.items() if len(sound.samples)
    ]
    body = "".join(
        f'<div class="line"><span class="label">{_text(n)}</span><div>{each}</div></div>'
        for n, each in lines
    )
    head = f'<b class="id">{_text(record.id)}</b> <small>{_text(record.remark)}</small>'
    return f'<div class="record">{head}{body}</div>'


def _player(sound: Sound) -> str:
    """Browsers take only some rates, and high ones would make the page large."""
    rate, samples = int(np.clip(sound.rate, *_PLAYED_RATES)), np.nan_to_num(sound.samples)
    samples = samples if rate == sound.rate else resample(samples, sound.rate, rate)
    wav = encode_wav((samples * 2**15).round().clip(-(2**15), 2**15 - 1).astype(np.int16), rate)
    return f'<audio controls preload="metadata" src="{_inline("audio/wav", wav)}"></audio>'


def _picture(values: Array) -> str:
    """Frames as a spectrogram with the first column at the bottom, or samples as a waveform."""
    edges = np.unique(np.linspace(0, len(values), _PICTURE_WIDTH, endpoint=False).astype(int))
    if values.ndim == 1:
        peaks = np.nan_to_num(np.maximum.reduceat(np.abs(values), edges))
        levels = np.abs(np.linspace(-1, 1, _WAVE_HEIGHT + 1))[:, None] <= peaks / (peaks.max() or 1)
        return _png(levels * np.uint8(200))
    frames = np.nan_to_num(values[edges].reshape(len(edges), -1).astype(np.float32))
    frames = frames[:, :: -(-frames.shape[1] // _PICTURE_HEIGHT)].T[::-1]
    low, high = np.percentile(frames, [1, 100])
    return _png((255 * ((frames - low) / ((high - low) or 1)).clip(0, 1)).astype(np.uint8))


def _png(levels: Array) -> str:
    stops = np.linspace(0, 255, len(_COLOURS))
    palette = np.stack(
        [np.interp(np.arange(256), stops, own) for own in zip(*_COLOURS, strict=True)], 1
    )
    chunks = {
        b"IHDR": struct.pack(">IIBBBBB", *levels.shape[::-1], 8, 3, 0, 0, 0),
        b"PLTE": palette.astype(np.uint8).tobytes(),
        b"IDAT": zlib.compress(np.pad(levels, ((0, 0), (1, 0))).tobytes()),  # 0: a row's filter.
        b"IEND": b"",
    }
    parts = (
        struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        for kind, data in chunks.items()
    )
    return _inline("image/png", b"\x89PNG\r\n\x1a\n" + b"".join(parts))


def _inline(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
