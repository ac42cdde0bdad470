"""Tables as an .xlsx workbook."""

import io
from collections.abc import Sequence
from functools import cache
from typing import Any

from diffbench.graphs.metrics.tables import Figure, Table, printable

_HEADER_ROW = 3
_WIDEST_COLUMN = 48


def workbook(tables: Sequence[Table]) -> bytes:
    """A sheet for each table. Figures stay numbers, and text is never a formula or a link."""
    import xlsxwriter

    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"in_memory": True}) as book:

        @cache
        def style(**properties: object) -> Any:
            return book.add_format(properties)

        for table in tables:
            sheet = book.add_worksheet(table.name)
            sheet.write_string(0, 0, _text(table.title), style(bold=True))
            sheet.write_string(1, 0, _text(table.note))
            lines = [table.header, *table.rows]
            for row, cells in enumerate(lines, _HEADER_ROW):
                for column, cell in enumerate(cells):
                    if isinstance(cell, Figure):
                        sheet.write_number(row, column, cell.value, style(num_format=_shown(cell)))
                    else:
                        look = style(bold=row == _HEADER_ROW, align="right" if column else "left")
                        sheet.write_string(row, column, _text(cell), look)
            for column, cells in enumerate(zip(*lines, strict=True)):
                width = max(len(str(cell)) for cell in cells) + 3
                sheet.set_column(column, column, min(width, _WIDEST_COLUMN))
            sheet.freeze_panes(_HEADER_ROW + 1, 1)
    return content.getvalue()


def _text(text: str) -> str:
    # XlsxWriter takes a string between these tags for its own rich text, and copies it as XML.
    return printable(f"{text} " if text.startswith("<r>") else text)


def _shown(figure: Figure) -> str:
    digits = f"{0:.{figure.decimals}f}"
    return f"{digits}E+00" if figure.huge else f"{digits}%" if figure.share else f"#,##{digits}"
