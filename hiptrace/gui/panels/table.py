"""A sortable table of records, for any list that the analysis returns."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from PySide6.QtCore import QAbstractTableModel, QModelIndex, QPersistentModelIndex, QRectF, Qt, Signal
from PySide6.QtGui import QColor, QKeyEvent, QKeySequence, QPainter, QPaintEvent, QResizeEvent
from PySide6.QtWidgets import QApplication, QHeaderView, QStyledItemDelegate, QStyleOptionViewItem, QTableView

from hiptrace.gui import theme
from hiptrace.gui.text import tip

_Index = QModelIndex | QPersistentModelIndex
_Role = Qt.ItemDataRole
_ROOT = QModelIndex()
_MOST_CELL_CHARACTERS = 400
_NARROWEST_NAME = 300


@dataclass(frozen=True)
class Column:
    title: str
    value: Callable[[Any], Any]
    """What it is sorted by. None sorts last."""
    text: Callable[[Any], str]
    about: str = ""
    characters: int = 8
    """Its width. The first column of width 0 takes what is left."""
    is_text: bool = False
    optional: int = 0
    """Above 0, it is hidden where the table is narrow; the highest first."""
    is_bar: bool = False
    swatch: Callable[[Any], int] | None = None
    ink: Callable[[Any], str | None] | None = None
    tip: Callable[[Any], str] | None = None


def figure(title: str, field: str, shown: Callable[[Any], str], **options: Any) -> Column:
    return Column(title, lambda row: getattr(row, field), lambda row: shown(getattr(row, field)), **options)


def words(title: str, text: Callable[[Any], str], characters: int = 0, **options: Any) -> Column:
    options.setdefault("tip", text)
    return Column(
        title, lambda row: text(row).casefold(), text, characters=characters, is_text=True, **options
    )


class RecordModel(QAbstractTableModel):
    def __init__(self) -> None:
        super().__init__()
        self.columns: Sequence[Column] = ()
        self.records: list[Any] = []

    def replace(self, columns: Sequence[Column], records: list[Any]) -> None:
        self.beginResetModel()
        self.columns, self.records = columns, records
        self.endResetModel()

    def rowCount(self, parent: _Index = _ROOT) -> int:
        return 0 if parent.isValid() else len(self.records)

    def columnCount(self, parent: _Index = _ROOT) -> int:
        return 0 if parent.isValid() else len(self.columns)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = _Role.DisplayRole) -> Any:
        if orientation != Qt.Orientation.Horizontal or section >= len(self.columns):
            return None
        column = self.columns[section]
        if role == _Role.DisplayRole:
            return column.title
        if role == _Role.ToolTipRole:
            return tip(column.about)
        return _alignment(column) if role == _Role.TextAlignmentRole else None

    def data(self, index: _Index, role: int = _Role.DisplayRole) -> Any:
        if not index.isValid() or role not in (_Role.DisplayRole, _Role.ToolTipRole):
            return None
        column, record = self.columns[index.column()], self.records[index.row()]
        if role == _Role.DisplayRole:
            return column.text(record)
        return tip(column.tip(record)) if column.tip else None


class _Cells(QStyledItemDelegate):
    """One call a cell, where Qt's own painting would ask the model eight questions."""

    def __init__(self, table: RecordTable) -> None:
        super().__init__(table)
        self._table = table

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: _Index) -> None:
        look, model = theme.current(), self._table.records
        column, record = model.columns[index.column()], model.records[index.row()]
        area = QRectF(self._table.visualRect(index))
        if index.row() == self._table.chosen_row:
            painter.fillRect(area, QColor(look.chosen))
        elif index.row() % 2:
            painter.fillRect(area, theme.translucent(look.window, 150))
        area.adjust(8, 0, -8, 0)
        if column.is_bar and (share := column.value(record)):
            bar = QRectF(area.left(), area.center().y() - 3, area.width() - 50, 6)
            painter.fillRect(bar, theme.translucent(look.muted, 36))
            bar.setWidth(max(bar.width() * share / self._table.largest_share, 1))
            painter.fillRect(bar, QColor(look.busy))
        if column.swatch:
            painter.fillRect(
                QRectF(area.left(), area.center().y() - 5, 10, 10), QColor(column.swatch(record))
            )
            area.adjust(17, 0, 0, 0)
        text = column.text(record)
        if column.is_text:
            # Names of kernels often differ only at their ends.
            elide = Qt.TextElideMode.ElideMiddle if column.swatch else Qt.TextElideMode.ElideRight
            half = _MOST_CELL_CHARACTERS // 2
            text = painter.fontMetrics().elidedText(
                text[:half] + text[half:][-half:], elide, int(area.width())
            )
        painter.setPen(QColor((column.ink and column.ink(record)) or look.text))
        painter.drawText(
            area, _alignment(column) | Qt.TextFlag.TextSingleLine | Qt.TextFlag.TextDontClip, text
        )


class RecordTable(QTableView):
    chosen = Signal(object)
    """The user moved to a record, or clicked it."""
    opened = Signal(object)

    def __init__(self, identity: Callable[[Any], Hashable]) -> None:
        """The chosen record stays chosen when the records are replaced, by its identity."""
        super().__init__()
        self.records = RecordModel()
        self.chosen_row = -1
        self._identity = identity
        self._chosen: Hashable = None
        self.largest_share = 1.0
        self._placeholder = ""
        self.setModel(self.records)
        self.setItemDelegate(_Cells(self))
        self.setShowGrid(False)
        self.setTabKeyNavigation(False)
        self.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        self.setSelectionMode(QTableView.SelectionMode.SingleSelection)
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 8)
        header = self.horizontalHeader()
        header.setHighlightSections(False)
        header.setSortIndicatorShown(True)
        header.setSortIndicator(-1, Qt.SortOrder.DescendingOrder)
        header.sectionClicked.connect(self._sort_by)
        self._order: tuple[int, bool] | None = None
        self.clicked.connect(lambda index: self._emit_chosen(index.row()))
        self.doubleClicked.connect(lambda index: self.opened.emit(self.records.records[index.row()]))

    @property
    def record(self) -> Any:
        return self.records.records[self.chosen_row] if self.chosen_row >= 0 else None

    def fill(self, columns: Sequence[Column], records: Sequence[Any], placeholder: str = "") -> None:
        """The placeholder is shown where there are no records."""
        are_new = columns is not self.records.columns
        self._order = None if are_new else self._order
        ordered = list(records)
        if self._order:
            value = columns[self._order[0]].value
            ordered = sorted(
                (row for row in records if value(row) is not None), key=value, reverse=self._order[1]
            )
            ordered += [row for row in records if value(row) is None]
        scrolled, self._placeholder = self.verticalScrollBar().value(), placeholder
        shares = (column.value(row) for column in columns if column.is_bar for row in ordered)
        self.largest_share = max(shares, default=1)
        self.records.replace(columns, ordered)
        section, falls = self._order or (-1, True)
        self.horizontalHeader().setSortIndicator(section, Qt.SortOrder(int(falls)))
        self.horizontalHeader().setVisible(bool(ordered))
        self._fit_columns()
        self.choose(self._chosen, scroll=False)
        self.verticalScrollBar().setValue(scrolled)

    def choose(self, identity: Any, *, scroll: bool = True) -> None:
        """Emits nothing."""
        self._chosen = identity
        rows = (row for row, record in enumerate(self.records.records) if self._identity(record) == identity)
        self.chosen_row = -1 if identity is None else next(rows, -1)
        self.setAutoScroll(scroll)
        self.setCurrentIndex(self.records.index(self.chosen_row, 0))
        self.setAutoScroll(True)
        self.viewport().update()

    def _emit_chosen(self, row: int) -> None:
        record = self.records.records[row]
        self.chosen_row, self._chosen = row, self._identity(record)
        self.viewport().update()
        self.chosen.emit(record)

    def _sort_by(self, section: int) -> None:
        falls = not self.records.columns[section].is_text
        self._order = section, not falls if self._order == (section, falls) else falls
        self.fill(self.records.columns, self.records.records, self._placeholder)

    def _fit_columns(self) -> None:
        columns, digit = self.records.columns, self.fontMetrics().horizontalAdvance("0")
        widths = [
            column.characters * digit + 14 if column.characters else _NARROWEST_NAME for column in columns
        ]
        spare = self.viewport().width() - sum(widths)
        for section, column in sorted(enumerate(columns), key=lambda item: -item[1].optional):
            is_hidden = column.optional > 0 and spare < 0
            spare += widths[section] if is_hidden else 0
            self.setColumnHidden(section, is_hidden)
            mode = QHeaderView.ResizeMode.Fixed if column.characters else QHeaderView.ResizeMode.Stretch
            self.horizontalHeader().setSectionResizeMode(section, mode)
            if column.characters:
                self.setColumnWidth(section, widths[section])

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._fit_columns()

    def paintEvent(self, event: QPaintEvent) -> None:
        super().paintEvent(event)
        if not self.records.records:
            with QPainter(self.viewport()) as painter:
                painter.setPen(QColor(theme.current().muted))
                area = self.viewport().rect().adjusted(24, 0, -24, 0)
                painter.drawText(
                    area, Qt.AlignmentFlag.AlignCenter | Qt.TextFlag.TextWordWrap, self._placeholder
                )

    def keyPressEvent(self, event: QKeyEvent) -> None:
        """Letters and the side arrows pass on to the timeline."""
        if event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter) and self.record:
            self.opened.emit(self.record)
        elif event.matches(QKeySequence.StandardKey.Copy) and self.record:
            QApplication.clipboard().setText(
                "  ".join(column.text(self.record) for column in self.records.columns)
            )
        elif event.text().strip() or event.key() in (Qt.Key.Key_Left, Qt.Key.Key_Right):
            event.ignore()
        else:
            super().keyPressEvent(event)
            if self.currentIndex().row() not in (-1, self.chosen_row):
                self._emit_chosen(self.currentIndex().row())


def _alignment(column: Column) -> Qt.AlignmentFlag:
    side = Qt.AlignmentFlag.AlignLeft if column.is_text else Qt.AlignmentFlag.AlignRight
    return side | Qt.AlignmentFlag.AlignVCenter
