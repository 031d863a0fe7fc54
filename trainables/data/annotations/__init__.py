"""Support for annotated data: the exports of annotation tools, and majority votes over several annotators."""
