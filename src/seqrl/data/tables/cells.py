"""SQL that turns a cell into a number or a flag. What it cannot read becomes NULL."""

import re
from collections.abc import Sequence

from seqrl.data.tables.table import Column, Table
from seqrl.errors import SeqrlError

NO_VALUE = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "<na>"})
TRUE, FALSE = "('true', 't', 'yes', 'y')", "('false', 'f', 'no', 'n')"
GROUP_MARKS = " \u00a0\u202f\u2019'"
OTHER_MARK = {".": ",", ",": "."}
NUMBER_START = re.compile(r"[-+−(<>~$€£¥\s]*[.,]?\d")
MARKED_NUMBER = re.compile(r"[-+−]?([\d.,\s]{0,60})([.,])(\d+)([eE][-+]?\d+)?")


def looks_numeric(cell: str) -> bool:
    """Also true of 21 °C and $5, which must not pass for categories."""
    return NUMBER_START.match(cell) is not None


def decimal_mark(table: Table, columns: Sequence[Column]) -> tuple[str, bool]:
    """The decimal mark of a table, and whether its numbers prove that the other mark groups."""
    texts = [column for column in columns if column.type == "text"]
    proofs = {".": 0, ",": 0}
    doubts: dict[str, tuple[Column, str]] = {}
    for column in texts:
        for cell in table.sample(column):
            if (number := MARKED_NUMBER.fullmatch(cell)) is None:
                continue
            whole, mark, fraction, exponent = number.groups()
            if len(fraction) == 3 and not exponent and re.fullmatch(r"[1-9]\d{0,2}", whole):
                doubts.setdefault(mark, (column, cell))
            elif mark not in whole:
                proofs[mark] += 1
    if any(proofs.values()):
        return max(proofs, key=lambda mark: proofs[mark]), not all(proofs.values())
    if doubt := doubts.get(",") or (doubts.get(".") if table.separator == ";" else None):
        raise SeqrlError(
            f"{table.name} has {doubt[1]!r} in column {doubt[0].name!r}, and no number shows "
            "whether that mark is for decimals or for thousands. Give --decimal . or --decimal ,"
        )
    return ".", False


def number_sql(column: Column, sql_type: str, mark: str, grouped: bool) -> str:
    plain = f"TRY_CAST({column.sql} AS {sql_type})"
    if column.type in ("number", "boolean"):
        return plain
    if column.type != "text":
        return f"NULL::{sql_type}"
    cell = f"{column.sql}::VARCHAR"
    marks = GROUP_MARKS.replace("'", "''") + (OTHER_MARK[mark] if grouped else "")
    pattern = rf"[-+]?(\d*|[1-9]\d{{0,2}}([{marks}]\d{{3}})+)([{mark}]\d*)?([eE][-+]?\d+)?"
    clean = f"replace(trim({cell}, ' \u00a0\t'), '−', '-')"
    digits = f"replace(regexp_replace({clean}, '[{marks}]', '', 'g'), ',', '.')"
    spelled = (
        f"CASE WHEN regexp_full_match({clean}, '{pattern}') "
        f"THEN TRY_CAST({digits} AS {sql_type}) END"
    )
    if mark == ",":
        swapped = f"TRY_CAST(replace({cell}, ',', '.') AS {sql_type})"
        plain = f"CASE WHEN NOT contains({cell}, '.') THEN {swapped} END"
    # With coalesce, DuckDB would compute parts of the slow branch for every row.
    return f"CASE WHEN {plain} IS NOT NULL THEN {plain} ELSE {spelled} END"


def flag_sql(column: Column) -> str:
    if column.type == "boolean":
        return f"{column.sql}::FLOAT"
    word = f"lower(trim({column.sql}::VARCHAR))"
    return (
        f"CASE TRY_CAST(replace({column.sql}::VARCHAR, ',', '.') AS DOUBLE) WHEN 0 THEN 0 "
        f"WHEN 1 THEN 1 ELSE CASE WHEN {word} IN {FALSE} THEN 0 WHEN {word} IN {TRUE} THEN 1 END "
        "END::FLOAT"
    )
