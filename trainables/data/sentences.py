"""Sentence boundaries in clinical text."""

import re
import warnings
from itertools import pairwise

from nlichain.trainables.data.preprocessing import MARK

# Reports are hard-wrapped, so a line break ends a sentence only before a blank line, a heading or a list item.
_BREAK = re.compile(r"\n(?=[ \t\r]*(?:\n|[A-Z][A-Za-z /]{1,40}:|\d{1,2}[.)] |[-*•] ))")
_LONGEST_BLOCK = 3000  # characters; pySBD's time grows faster than its input


def sentence_spans(text: str) -> list[tuple[int, int]]:
    """Spans that cover all of `text` but its blank stretches, and never end inside a de-identification mark."""
    with warnings.catch_warnings(action="ignore"):
        import pysbd

    segmenter = pysbd.Segmenter(language="en", clean=False)
    masked = MARK.sub(lambda mark: "X" * len(mark[0]), text)
    edges, starts = [0, *(found.end() for found in _BREAK.finditer(masked)), len(text)], set()
    flat = re.sub(r"\s", " ", masked)
    for at, end in pairwise(edges):
        while at < end:
            starts.add(at)
            block, found, offset = flat[at : min(end, at + _LONGEST_BLOCK)], [], 0
            for sentence in segmenter.processor(block).process() or []:
                if (place := block.find(sentence.strip(), offset)) >= 0:
                    found.append(at + place)
                    offset = place + len(sentence.strip())
            starts.update(found[1:])
            if at + len(block) < end and len(found) > 1:
                at = found[-1]  # the block's last sentence may go on, so the next block begins with it
            else:
                at = end if at + len(block) == end else at + (block.rfind(" ") + 1 or len(block))
    return [(start, end) for start, end in pairwise([*sorted(starts), len(text)]) if text[start:end].strip()]
