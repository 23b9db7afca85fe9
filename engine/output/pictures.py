"""PNG, GIF and MP4 files. A film is a context manager that yields a function to take the next picture."""

import math
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import GifImagePlugin, Image, ImageDraw

from pliant._errors import optional_module
from pliant._files import atomic_write
from pliant.engine.description.camera import Camera
from pliant.engine.drawing.colors import RAMP, colorings
from pliant.engine.drawing.renderer import Renderer
from pliant.engine.drawing.stage import Frame, Stage

Add = Callable[[Image.Image], None]
_UNCHANGED = 255  # the transparent entry of a GIF's palette


class Photographer:
    """Puts a frame's environments side by side in one picture of the camera's size, with a key to its colours."""

    def __init__(self, stage: Stage, camera: Camera, first: Frame) -> None:
        self._size, self._columns = (camera.width, camera.height), math.ceil(math.sqrt(len(first.time)))
        rows = math.ceil(len(first.time) / self._columns)
        tile = {"width": -(-camera.width // self._columns), "height": -(-camera.height // rows)}
        samples = 2 if camera.width * camera.height <= 1920 * 1080 else 1
        self._renderer = Renderer(stage, camera.model_copy(update=tile), first, samples)
        self.fields = self._renderer.fields

    def __call__(self, frame: Frame) -> Image.Image:
        picture, camera = Image.new("RGB", self._size, "white"), self._renderer.camera
        for index, tile in enumerate(self._renderer.colors(frame).cpu().numpy()):
            row, column = divmod(index, self._columns)
            picture.paste(Image.fromarray(tile), (column * camera.width, row * camera.height))
        if camera.color_by != "body" and camera.color_by in colorings(frame):
            ramp = Image.fromarray(np.array([np.multiply(RAMP, 255)], dtype=np.uint8))
            bar = ramp.resize((120, 8), Image.Resampling.BILINEAR, box=(0.5, 0, len(RAMP) - 0.5, 1))
            label = f"{camera.color_by}: {self._renderer.painter.scale()}".replace("Å", "angstrom")  # not in the font
            pen = ImageDraw.Draw(picture)
            pen.rectangle((6, picture.height - 35, 14 + max(pen.textlength(label), 119), picture.height - 7), "white")
            pen.text((10, picture.height - 33), label, "black")
            picture.paste(bar, (10, picture.height - 18))
        return picture


def write_png(path: Path, picture: Image.Image) -> None:
    with atomic_write(path) as draft:
        picture.save(draft, "PNG")


@contextmanager
def gif(path: Path, fps: float) -> Iterator[Add]:
    """Streams, and keeps only the pixels that change. Pillow's `save` would hold every frame until the end."""
    with atomic_write(path) as draft, open(draft, "wb") as file:
        shown, count = np.zeros(0, np.int16), 0

        def add(picture: Image.Image) -> None:
            nonlocal shown, count
            pixels = np.array(picture, dtype=np.int16)
            changed = np.abs(pixels - shown).max(2) > 3 if count else np.ones(pixels.shape[:2], bool)
            changed[0, 0] = True  # a frame cannot be empty
            shown = np.where(changed[..., None], pixels, shown) if count else pixels
            few = Image.fromarray(pixels[changed].astype(np.uint8)[None]).quantize(255 if not count else 127)
            indices = np.full(changed.shape, _UNCHANGED, np.uint8)
            indices[changed] = np.array(few)[0]
            frame = Image.fromarray(indices)
            frame.putpalette(bytes(few.getpalette() or []).ljust(768, b"\0"))
            if not count:
                file.writelines(GifImagePlugin.getheader(frame.copy(), info={"loop": 0, "optimize": False})[0])
            hundredths = max(round(100 * (count + 1) / fps) - round(100 * count / fps), 2)
            options: dict[str, Any] = {"duration": 10 * hundredths, "transparency": _UNCHANGED, "disposal": 1}
            file.writelines(GifImagePlugin.getdata(frame, include_color_table=True, **options))
            count += 1

        yield add
        file.write(b";")


@contextmanager
def mp4(path: Path, fps: float, size: tuple[int, int]) -> Iterator[Add]:
    """H.264. An odd side gains a pixel, as the format demands."""
    program = optional_module("imageio_ffmpeg", "video").get_ffmpeg_exe()
    with atomic_write(path) as draft:
        source = f"-f rawvideo -pix_fmt rgb24 -s {size[0]}x{size[1]} -r {fps} -i -"
        encoding = "-vf pad=ceil(iw/2)*2:ceil(ih/2)*2 -c:v libx264 -preset veryfast -crf 20 -pix_fmt yuv420p -f mp4"
        command = [program, "-loglevel", "error", *source.split(), *encoding.split(), str(draft.absolute())]
        # The package's own writer ignores ffmpeg's exit status. A session of its own keeps Ctrl-C from it.
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stderr=pipe, bufsize=0, start_new_session=True) as encoder:

            def add(picture: Image.Image) -> None:
                assert encoder.stdin is not None
                remaining = memoryview(picture.tobytes())
                while remaining:
                    remaining = remaining[encoder.stdin.write(remaining) :]

            yield add
            complaint = encoder.communicate()[1].decode(errors="replace").strip()
        if encoder.returncode:
            raise OSError(f"{path}: ffmpeg failed: {complaint}")
