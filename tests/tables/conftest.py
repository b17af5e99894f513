import pytest

from privana import tables


@pytest.fixture
def printed(tmp_path):
    """The tables in some CSV files, whose lines are written with bars between them."""

    def printed(*texts, **options):
        paths = [tmp_path / f"{number}.csv" for number in range(len(texts))]
        for path, text in zip(paths, texts):
            path.write_text(text.replace("|", "\n") + "\n", encoding="utf-8")
        return [table for path in paths for table in tables.read_tables(path, **options)]

    return printed
