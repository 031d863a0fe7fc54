"""Shows progress in Jupyter, as one HTML output that is updated in place, without widgets."""

import sys
import time
from html import escape

from nlichain.search.display.terminal import MAX_STAGES_SHOWN, Display, status_line
from nlichain.search.tuning.progress import ProgressState
from nlichain.trainables.common.errors import printable

UPDATE_INTERVAL_SECONDS = 1


def in_notebook() -> bool:
    """Return whether this process is a Jupyter kernel."""
    return "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


class NotebookDisplay(Display):
    """Prints messages in the notebook cell's output, and shows a progress bar for each running stage."""

    def __init__(self) -> None:
        super().__init__()
        self._panel = None

    def say(self, text: str) -> None:
        print(printable(text), flush=True)  # Jupyter would colour standard error like an error

    def show(self, state: ProgressState | None) -> None:
        from IPython.display import HTML, display

        if state is None:
            if self._panel is not None:
                self._panel.update(HTML(""))
            self._panel = None
        elif self._panel is None:
            self._panel = display(HTML(_html(state)), display_id=True)
        elif time.monotonic() > self._last_update + UPDATE_INTERVAL_SECONDS:
            self._last_update = time.monotonic()
            self._panel.update(HTML(_html(state)))


def _html(state: ProgressState) -> str:
    rows = (
        f'<div><progress value="{fraction_done:.2f}"></progress> {escape(title)}, {part}</div>'
        for title, part, fraction_done in state.running[:MAX_STAGES_SHOWN]
    )
    return f"<b>{escape(status_line(state))}</b>{''.join(rows)}"
