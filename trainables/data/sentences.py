"""Sentence splitting for clinical text, which `qa` uses to turn a context into premises."""

import re
import warnings
from itertools import pairwise

from nlichain.trainables.data.preprocessing import MARK

# Reports are hard-wrapped, so a line break ends a sentence only before a blank line, a heading or a list item.
_SECTION_BREAK = re.compile(r"\n(?=[ \t\r]*(?:\n|[A-Z][A-Za-z /]{1,40}:|\d{1,2}[.)] |[-*•] ))")
_MAX_BLOCK_CHARACTERS = 3000  # pySBD's running time grows faster than linearly with the length of its input


def sentence_spans(text: str) -> list[tuple[int, int]]:
    """Split a text into sentences, and return the (start, end) character offsets of each.

    The spans cover everything except blank stretches, and no span ends inside a de-identification mark.
    """
    with warnings.catch_warnings(action="ignore"):
        import pysbd

    segmenter = pysbd.Segmenter(language="en", clean=False)
    masked = MARK.sub(lambda mark: "X" * len(mark[0]), text)
    section_edges = [0, *(match.end() for match in _SECTION_BREAK.finditer(masked)), len(text)]
    single_line = re.sub(r"\s", " ", masked)
    starts = set()
    for position, end in pairwise(section_edges):
        while position < end:
            starts.add(position)
            block = single_line[position : min(end, position + _MAX_BLOCK_CHARACTERS)]
            block_starts = []
            offset = 0
            for sentence in map(str.strip, segmenter.processor(block).process() or []):
                if (index := block.find(sentence, offset)) >= 0:
                    block_starts.append(position + index)
                    offset = index + len(sentence)
            starts.update(block_starts[1:])
            if position + len(block) == end:
                break
            if len(block_starts) > 1:
                position = block_starts[-1]  # the last sentence may continue, so the next block begins with it
            else:
                position += block.rfind(" ") + 1 or len(block)
    return [(start, end) for start, end in pairwise([*sorted(starts), len(text)]) if text[start:end].strip()]
