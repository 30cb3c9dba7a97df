import io

import openpyxl
import pytest


@pytest.fixture
def put(tmp_path):
    def put(content, name="table.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return put


@pytest.fixture
def workbook():
    def workbook(**sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        book.save(buffer := io.BytesIO())
        return buffer.getvalue()

    return workbook
