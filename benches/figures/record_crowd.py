"""Draws the crowd example's terminal output as a GIF. It needs `pillow`.

cargo run --release -p bevy_nervure --example crowd -- --frames 270 \\
    | python benches/figures/record_crowd.py docs/crowd.gif
"""

import re
import sys

from PIL import Image, ImageDraw

# The distance between dots, in pixels.
PITCH = 4
# The column and the row of each bit of a Braille character.
DOTS = [(0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (1, 2), (0, 3), (1, 3)]
CELL = re.compile("\x1b\\[38;5;(\\d+)m(.)")
FRAME_START = re.compile("\x1b\\[\\d+F")


def colour(code: int) -> tuple[int, int, int]:
    """One of a terminal's cube of 216 colours."""
    levels = [0, 95, 135, 175, 215, 255]
    return levels[(code - 16) // 36], levels[(code - 16) // 6 % 6], levels[(code - 16) % 6]


def draw(frame: str) -> Image.Image:
    rows = [cells for line in frame.splitlines() if (cells := CELL.findall(line))]
    image = Image.new("RGB", (2 * PITCH * len(rows[0]), 4 * PITCH * len(rows)), (16, 16, 24))
    pen = ImageDraw.Draw(image)
    for row, cells in enumerate(rows):
        for column, (code, character) in enumerate(cells):
            for bit, (right, down) in enumerate(DOTS):
                if ord(character) >> bit & 1:
                    x, y = PITCH * (2 * column + right), PITCH * (4 * row + down)
                    pen.rectangle((x, y, x + PITCH - 2, y + PITCH - 2), colour(int(code)))
    return image


if __name__ == "__main__":
    first, *others = map(draw, FRAME_START.split(sys.stdin.read())[::3])
    first.save(sys.argv[1], save_all=True, append_images=others, duration=100, loop=0)
