"""The colours, style sheet and icons of the light and the dark theme."""

from __future__ import annotations

from dataclasses import dataclass

from PySide6.QtCore import QByteArray, Qt
from PySide6.QtGui import QColor, QFont, QGuiApplication, QIcon, QPainter, QPalette, QPixmap
from PySide6.QtSvg import QSvgRenderer
from PySide6.QtWidgets import QApplication


@dataclass(frozen=True)
class Theme:
    window: str
    base: str
    band: str
    line: str
    grid: str
    text: str
    muted: str
    accent: str
    on_accent: str
    chosen: str
    mixed: str
    """GPU slices too many for one pixel."""
    mixed_calls: str
    busy: str
    memory: str
    dimmed: str
    bad: str
    warning: str
    warning_band: str
    good: str


LIGHT = Theme(
    window="#f4f5f8", base="#ffffff", band="#eceff4", line="#d5d9e1", grid="#edeff3",
    text="#1c2330", muted="#636d7e", accent="#2563eb", on_accent="#ffffff", chosen="#dbe7fe",
    mixed="#6f9bdb", mixed_calls="#a3adbd", busy="#3b76d6", memory="#8b6fd6", dimmed="#dfe2e8",
    bad="#d92d3a", warning="#8a5a00", warning_band="#fff5d9", good="#16834a",
)  # fmt: skip
DARK = Theme(
    window="#1d2027", base="#14161b", band="#252932", line="#343a46", grid="#1f222a",
    text="#e2e6ee", muted="#939db0", accent="#6aa2ff", on_accent="#0d1420", chosen="#263a5e",
    mixed="#5c88c9", mixed_calls="#69738a", busy="#5a94f0", memory="#a48cec", dimmed="#30343e",
    bad="#ff6470", warning="#efc56b", warning_band="#362e1a", good="#56cf8e",
)  # fmt: skip
SLICE_TEXT = "#10151f"
"""Slices are light in both themes, so that a kernel has one colour."""
CHOICES = ("System", "Light", "Dark")

_STYLE = """
QMenuBar, QToolBar, QStatusBar {{ background: {window}; border: none; }}
QMenuBar::item {{ padding: 4px 9px; background: none; }}
QMenuBar::item:selected {{ background: {chosen}; border-radius: 4px; }}
QMenu {{ background: {window}; border: 1px solid {line}; padding: 4px; }}
QMenu::item {{ padding: 4px 18px 4px 10px; border-radius: 4px; }}
QMenu::item:selected {{ background: {chosen}; }}
QMenu::separator {{ background: {line}; height: 1px; margin: 4px 6px; }}
QToolBar {{ spacing: 3px; padding: 2px 6px 4px; border-bottom: 1px solid {line}; }}
QToolBar::separator {{ background: {line}; width: 1px; margin: 5px 6px; }}
QStatusBar {{ border-top: 1px solid {line}; }}
QStatusBar QLabel {{ margin: 0 5px; }}
QStatusBar::item {{ border: none; }}
QToolButton {{ border: none; border-radius: 5px; padding: 4px 5px; }}
QToolButton[role="small"] {{ padding: 0; }}
QToolButton:hover {{ background: {line}; }}
QToolButton:checked {{ background: {chosen}; }}
QPushButton {{ background: {base}; border: 1px solid {line}; border-radius: 5px; padding: 5px 14px; }}
QPushButton:hover, QPushButton:focus {{ border-color: {accent}; }}
QPushButton[role="primary"] {{ background: {accent}; border-color: {accent}; color: {on_accent}; }}
QPushButton:disabled {{ background: {band}; border-color: {line}; color: {muted}; }}
QPushButton[role="chip"] {{
    background: {chosen}; border: none; border-radius: 9px; padding: 2px 10px; margin: 0 6px 3px 0;
}}
QLineEdit {{ background: {base}; border: 1px solid {line}; border-radius: 5px; padding: 4px 5px; }}
QLineEdit:focus {{ border-color: {accent}; }}
QDialogButtonBox {{ dialogbuttonbox-buttons-have-icons: 0; }}
QSplitter::handle {{ background: {line}; }}
QTabWidget::pane {{ border: none; border-top: 1px solid {line}; background: {base}; }}
QTabBar::tab {{ padding: 6px 11px 5px; color: {muted}; border-bottom: 2px solid transparent; }}
QTabBar::tab:hover {{ color: {text}; }}
QTabBar::tab:selected {{ color: {text}; border-bottom-color: {accent}; }}
QAbstractItemView, QTextBrowser, QScrollArea {{ border: none; }}
QTableView, QTreeView, QListView {{ outline: none; }}
QHeaderView {{ background: {base}; }}
QHeaderView::section {{
    background: {base}; color: {muted}; border: none; border-bottom: 1px solid {line}; padding: 4px 7px;
}}
QScrollBar {{ background: {base}; border: none; }}
QScrollBar:vertical {{ width: 12px; }}
QScrollBar:horizontal {{ height: 12px; }}
QScrollBar::handle {{ background: {line}; border-radius: 3px; margin: 3px; min-height: 24px; }}
QScrollBar::handle:hover {{ background: {muted}; }}
QScrollBar::handle:disabled, QScrollBar::add-page, QScrollBar::sub-page {{ background: none; }}
QScrollBar::add-line, QScrollBar::sub-line {{ width: 0; height: 0; }}
QProgressBar {{ background: {line}; border: none; border-radius: 3px; max-height: 6px; }}
QProgressBar::chunk {{ background: {accent}; border-radius: 3px; }}
QToolTip {{ background: {window}; color: {text}; border: 1px solid {line}; padding: 4px; }}
QFrame[role="card"] {{ background: {base}; border: 1px solid {line}; border-radius: 8px; }}
QFrame[role="notice"] {{ background: {warning_band}; border-bottom: 1px solid {line}; }}
QFrame[role="notice"] QLabel {{ color: {warning}; }}
QLabel[role="muted"] {{ color: {muted}; }}
QLabel[role="bad"] {{ color: {bad}; }}
QLabel[role="live"] {{ color: {bad}; font-weight: bold; padding: 0 6px; }}
QLabel[role="strong"] {{ font-weight: bold; }}
QLabel[role="heading"] {{ font-size: 11pt; font-weight: bold; }}
QLabel[role="title"] {{ font-size: 22pt; font-weight: bold; }}
"""

_ICONS = {
    "open": "M2 12.5v-9h4l1.5 2H14v7z",
    "zoom-in": "M2.5 7a4.5 4.5 0 1 0 9 0a4.5 4.5 0 1 0-9 0M10.5 10.5L14 14M5 7h4M7 5v4",
    "zoom-out": "M2.5 7a4.5 4.5 0 1 0 9 0a4.5 4.5 0 1 0-9 0M10.5 10.5L14 14M5 7h4",
    "search": "M2.5 7a4.5 4.5 0 1 0 9 0a4.5 4.5 0 1 0-9 0M10.5 10.5L14 14",
    "fit": "M1.5 3v10M14.5 3v10M4 8h8M6 6L4 8l2 2M10 6l2 2l-2 2",
    "previous": "M10 3.5L5.5 8L10 12.5",
    "next": "M6 3.5L10.5 8L6 12.5",
    "pause": "M5.5 3v10M10.5 3v10",
    "follow": "M4.5 3v10l8-5z",
    "stop": "M3.5 3.5h9v9h-9z",
    "copy": "M5.5 5.5h8v8h-8zM3 10.5h-.5v-8h8V3",
    "close": "M4 4l8 8M12 4l-8 8",
    "compare": "M2.5 5h10M10 2.5L12.5 5L10 7.5M13.5 11h-10M6 8.5L3.5 11L6 13.5",
    "keys": "M1.5 4h13v8h-13zM4 6.7h.1M6.7 6.7h.1M9.3 6.7h.1M12 6.7h.1M5 9.5h6",
}
_LOGO = (
    '<rect width="16" height="16" rx="3.5" fill="#18233b"/>'
    '<path d="M3.5 4.5h4" stroke="#7fb2ff"/><path d="M10.5 4.5h2" stroke="#f2b56b"/>'
    '<path d="M5.5 8h7" stroke="#74d3ae"/>'
    '<path d="M3.5 11.5h1" stroke="#d7a2f0"/><path d="M7.5 11.5h3" stroke="#7fb2ff"/>'
)
_ICON_PIXELS = 64
_current = LIGHT


def current() -> Theme:
    return _current


def apply(choice: str) -> None:
    """Every widget then gets a palette change event."""
    global _current
    app = QApplication.instance()
    assert isinstance(app, QApplication)
    system_is_dark = QGuiApplication.styleHints().colorScheme() == Qt.ColorScheme.Dark
    theme = _current = DARK if choice == "Dark" or (choice == "System" and system_is_dark) else LIGHT
    role = QPalette.ColorRole
    palette = QPalette(QColor(theme.window), QColor(theme.window))
    for colour, roles in (
        (theme.base, [role.Base]),
        (theme.window, [role.AlternateBase, role.ToolTipBase]),
        (theme.text, [role.Text, role.WindowText, role.ButtonText, role.HighlightedText, role.ToolTipText]),
        (theme.muted, [role.PlaceholderText]),
        (theme.chosen, [role.Highlight]),
        (theme.accent, [role.Link, role.Accent]),
    ):
        for each in roles:
            palette.setColor(each, QColor(colour))
    for each in (role.Text, role.WindowText, role.ButtonText):
        palette.setColor(QPalette.ColorGroup.Disabled, each, translucent(theme.muted, 150))
    app.setPalette(palette)
    app.setStyleSheet(_STYLE.format(**vars(theme)))


def translucent(colour: str | QColor, alpha: int) -> QColor:
    result = QColor(colour)
    result.setAlpha(alpha)
    return result


def small_font(*, bold: bool = False) -> QFont:
    font = QApplication.font()
    font.setPointSizeF(font.pointSizeF() * 0.92)
    font.setBold(bold)
    return font


def icon(name: str) -> QIcon:
    """In a grey that reads on both themes."""
    return _svg(f'<path d="{_ICONS[name]}" fill="none" stroke="#7b8598" stroke-width="1.5"/>')


def logo() -> QIcon:
    return _svg(f'<g stroke-width="2">{_LOGO}</g>')


def _svg(shapes: str) -> QIcon:
    svg = f'<svg viewBox="0 0 16 16"><g stroke-linecap="round" stroke-linejoin="round">{shapes}</g></svg>'
    pixmap = QPixmap(_ICON_PIXELS, _ICON_PIXELS)
    pixmap.fill(Qt.GlobalColor.transparent)
    with QPainter(pixmap) as painter:
        QSvgRenderer(QByteArray(svg.encode())).render(painter)
    return QIcon(pixmap)
