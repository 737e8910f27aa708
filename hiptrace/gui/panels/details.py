"""A sheet of facts about the selection or the trace."""

from __future__ import annotations

from html import escape

from PySide6.QtCore import QEvent, Qt, QUrl, Signal
from PySide6.QtGui import QColor, QCursor, QResizeEvent, QTextOption
from PySide6.QtWidgets import QApplication, QTextBrowser, QToolTip

from hiptrace.gui import theme
from hiptrace.gui.describe import Description, Field

_LONGEST_SHOWN, _ONE_LINE = 400, 56
_PAIRED_FROM_CHARACTERS = 72


class Sheet(QTextBrowser):
    """Every text from a trace is escaped, and links are only its own."""

    row_chosen = Signal(int)

    def __init__(self, placeholder: str = "") -> None:
        super().__init__()
        self.description: Description | None = None
        self._placeholder, self._is_paired = placeholder, True
        self.setOpenLinks(False)
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.setWordWrapMode(QTextOption.WrapMode.WrapAtWordBoundaryOrAnywhere)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.document().setDocumentMargin(10)
        self.anchorClicked.connect(self._follow)
        self.describe(None)

    def describe(self, description: Description | None) -> None:
        is_same_thing = description and self.description and description.title == self.description.title
        scrolled, self.description = self.verticalScrollBar().value(), description
        look = theme.current()
        if description is None:
            self.setHtml(f'<p style="color: {look.muted}">{escape(self._placeholder)}</p>')
            return
        swatch = (
            f'<span style="color: {QColor(description.colour).name()}">■</span> '
            if description.colour
            else ""
        )
        kind = f'&nbsp;&nbsp;<span style="color: {look.muted}">{escape(description.kind)}</span>'
        self.setHtml(
            f'<p style="margin: 0">{swatch}<b>{escape(_cut(description.title))}</b>{kind}</p>'
            f'<table style="margin-top: 5px" width="100%" cellspacing="0" cellpadding="2">'
            f"{self._table(description.fields)}</table>"
        )
        self.verticalScrollBar().setValue(scrolled if is_same_thing else 0)

    def _table(self, fields: list[Field]) -> str:
        """Short facts stand two to a line."""
        lines: list[list[str]] = []
        has_room = False
        for number, field in enumerate(fields):
            is_whole_line = field.is_long or not self._is_paired
            if has_room and not is_whole_line:
                lines[-1].append(_cells(number, field, 1))
                has_room = False
            else:
                lines.append([_cells(number, field, 3 if is_whole_line else 1)])
                has_room = not is_whole_line
        return "".join(f"<tr>{''.join(line)}</tr>" for line in lines)

    def _follow(self, link: QUrl) -> None:
        assert self.description
        field = self.description.fields[int(link.path())]
        if field.row is not None:
            self.row_chosen.emit(field.row)
        else:
            QApplication.clipboard().setText(field.value)
            QToolTip.showText(QCursor.pos(), "Copied", self)

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        is_paired = self.width() >= _PAIRED_FROM_CHARACTERS * self.fontMetrics().averageCharWidth()
        if is_paired != self._is_paired:
            self._is_paired = is_paired
            self.describe(self.description)

    def changeEvent(self, event: QEvent) -> None:
        super().changeEvent(event)
        if event.type() == QEvent.Type.PaletteChange:
            self.describe(self.description)


def _cells(number: int, field: Field, span: int) -> str:
    look = theme.current()
    anchor = f'<a href="field:{number}" style="color: {look.accent}; text-decoration: none">'
    value = escape(_cut(field.value)).replace("\n", "<br>")
    if field.row is not None:
        value = f"{anchor}{value}</a>"
    elif field.is_copyable:
        copy = f"{anchor}Copy</a>"
        value = f"{value}&nbsp; {copy}" if len(field.value) < _ONE_LINE else f"{copy}&nbsp; {value}"
    return (
        f'<td width="92" style="color: {look.muted}; white-space: nowrap">{escape(field.label)}&nbsp;</td>'
        f'<td colspan="{span}" style="color: {look.bad if field.is_bad else look.text}">{value}</td>'
    )


def _cut(text: str) -> str:
    return text[:_LONGEST_SHOWN] + ("…" if len(text) > _LONGEST_SHOWN else "")
