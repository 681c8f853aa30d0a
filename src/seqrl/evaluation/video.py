"""An episode as an animated GIF."""

import io
import math
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
from PIL import Image

from seqrl.errors import SeqrlError
from seqrl.evaluation.environments import Environment
from seqrl.files import check_output_file, write_atomically

MODE = "rgb_array"
DEFAULT_FPS, MOST_FPS = 30, 50  # browsers slow down a GIF whose frames last under 20 ms


def with_rendering(environment: Environment) -> Environment:
    """Return the same environment, made so that `render` gives frames."""
    with closing(environment.make()) as env:
        mode, offered = env.render_mode, MODE in env.metadata.get("render_modes", ())
    if mode == MODE:
        return environment
    if not offered:
        raise SeqrlError(
            f"{environment.name} cannot make a video, since it has no render mode '{MODE}'. Leave "
            "out --video (video=)."
        )
    if not environment.by_id:
        raise SeqrlError(
            f"A video needs frames, but {environment.name} has render_mode={mode!r}. Have your "
            f"function make it with render_mode='{MODE}'."
        )
    return replace(environment, make=partial(environment.make, render_mode=MODE))


class VideoRecorder:
    """It checks its path at once, so that no episodes are played for a file that is refused."""

    def __init__(self, path: Path, overwrite: bool, inputs: Iterable[Path]) -> None:
        if path.suffix.lower() != ".gif":
            raise SeqrlError(f"The video is a GIF, but its path is {path}. End it in .gif.")
        check_output_file(path, overwrite, inputs)
        self._path, self._overwrite = path, overwrite
        self._frames: list[Image.Image] = []

    def capture(self, env: gymnasium.Env, step: int, last: bool) -> None:
        """A fast environment skips frames, so that the video still runs in real time."""
        fps = env.metadata.get("render_fps") or DEFAULT_FPS
        stride = math.ceil(fps / MOST_FPS)
        self._milliseconds = round(100 * stride / fps) * 10  # a GIF counts in hundredths
        if step % stride == 0 or last:
            # A palette takes a quarter of the memory, and the file needs one anyway.
            self._frames.append(_rendered(env).quantize(method=Image.Quantize.FASTOCTREE))

    def save(self) -> None:
        (first, *others), file = self._frames, io.BytesIO()
        first.save(
            file, "GIF", save_all=True, append_images=others, duration=self._milliseconds, loop=0
        )
        check_output_file(self._path, self._overwrite, ())  # it may have appeared meanwhile
        write_atomically({self._path: file.getvalue()})


def _rendered(env: gymnasium.Env) -> Image.Image:
    try:
        frame = np.asarray(env.render())
    except Exception as error:  # each graphics library has errors of its own
        raise SeqrlError(
            f"The environment cannot render a video here ({type(error).__name__}: {error}). "
            "Install what it needs, or for MuJoCo with no display set MUJOCO_GL=egl or osmesa."
        ) from error
    if frame.dtype != np.uint8 or frame.ndim < 2 or frame.shape[2:] not in ((), (3,), (4,)):
        raise SeqrlError(
            f"The environment's render() gave {frame.dtype} of shape {frame.shape}. A video needs "
            "uint8 frames of shape (height, width, 3)."
        )
    return Image.fromarray(frame).convert("RGB")
