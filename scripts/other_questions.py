"""Draw pictures whose colour, count and text are known, with a `benchmark=custom` table for each.

python scripts/other_questions.py OUT
"""

import json
import sys
from pathlib import Path
from random import Random

from PIL import Image, ImageDraw, ImageFont

from steerexp.data.files import write_lines

NUM_PICTURES = 60
COLOURS = "red", "green", "blue", "yellow", "purple", "orange", "black", "pink"
WORDS = "market", "exit", "winter", "garden", "open", "river", "hotel", "north", "sale", "bridge"
BRIEFLY = "\nAnswer the question using a single word or phrase."


def picture(colour: str, count: int, word: str, random: Random) -> Image.Image:
    image = Image.new("RGB", (512, 512), "white")
    draw = ImageDraw.Draw(image)
    for cell in random.sample(range(12), count):
        centre = 64 + 128 * (cell % 4), 64 + 128 * (cell // 4)
        draw.circle(centre, random.randint(25, 55), fill=colour)
    font = ImageFont.load_default(random.randint(16, 64))
    draw.text((256, 448), word.upper(), "gray", font, anchor="mm")
    return image


def main(out: Path) -> None:
    out.mkdir(parents=True)
    random, tables = Random(0), dict[str, list[str]](colour=[], count=[], text=[])
    for number in range(NUM_PICTURES):
        colour, count, word = random.choice(COLOURS), random.randint(2, 7), random.choice(WORDS)
        picture(colour, count, word, random).save(out / f"{number}.png")
        for kind, question, answer in (
            ("colour", "What color are the circles?", colour),
            ("count", "How many circles are there?", count),
            ("text", "Which word is written in the image?", word),
        ):
            row = {"image": f"{number}.png", "question": question + BRIEFLY, "answer": str(answer)}
            tables[kind].append(json.dumps(row))
    for kind, rows in tables.items():
        write_lines(out / f"{kind}.jsonl", rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
