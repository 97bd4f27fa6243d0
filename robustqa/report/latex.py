"""A table as LaTeX, to be read with \\input. It compiles whatever its cells hold."""

import re
import unicodedata

from robustqa.report.tables import Number, Piece, Table, Value, printable, spell

ROWS_IN_A_FLOAT = 40
_PREAMBLE = r"""% Needs \usepackage[T1]{fontenc} and \usepackage{array,booktabs,graphicx,longtable}.
% pdfLaTeX prints a character that it lacks as its code. XeLaTeX and LuaLaTeX print the character.
\providecommand{\rqachar}[2]{\ifdefined\Umathchar#1\else[U+#2]\fi}"""
_ESCAPES = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\textquotedbl{}",
    "'": r"\textquotesingle{}",
    "`": r"\textasciigrave{}",
    # At the start of a row these would belong to the \\ before them.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}
_KNOWN = re.compile(r"(?![ĦħĸĿŀŉŦŧſ])[ -~¡-ſ–—‘’“”„†‡•…€→]")  # to pdfLaTeX with T1 fonts


def escape(text: str) -> str:
    def one(character: str) -> str:
        if _KNOWN.match(character):
            return _ESCAPES.get(character, character)
        return rf"\rqachar{{{character}}}{{{ord(character):04X}}}"

    escaped = "".join(map(one, unicodedata.normalize("NFC", printable(text))))
    return re.sub(r"([-,])(?=\1)", r"\1{}", escaped)  # two in a row would join into another sign


def _piece(piece: Piece) -> str:
    words = [escape(word) for word in printable(piece.text).split(" ")]
    # Word by word, because an underlined phrase cannot break across lines.
    text = " ".join(rf"\underline{{{word}}}" if piece.predicted and word else word for word in words)
    return rf"\textbf{{{text}}}" if piece.gold else text


def _cell(value: Value) -> str:
    if not isinstance(value, Number):
        return spell(value, escape, _piece)
    noise = r"\rlap{$^\sim$}" if value.noise else ""
    return f"${value}$" + (rf" {{\scriptsize ${value.bounds}$}}" if value.bounds else "") + noise


def latex(table: Table) -> str:
    head = [r"\toprule", " & ".join(map(escape, table.columns)) + r" \\", r"\midrule"]
    rows = [" & ".join(map(_cell, row)) + r" \\" for row in table.rows]
    caption = rf"\caption{{{escape(f'{table.title}. {table.note}'.strip())}}}\label{{tab:{table.name}}}"
    lines = [_PREAMBLE]
    if table.widths:
        shares = (width / sum(table.widths) - 1e-4 for width in table.widths)
        column = r">{\raggedright\arraybackslash}p{\dimexpr%.4f\linewidth-2\tabcolsep\relax}"
        lines += [
            r"\begingroup\footnotesize\setlength{\LTcapwidth}{\linewidth}",
            rf"\begin{{longtable}}{{{''.join(column % share for share in shares)}}}",
        ]
        lines += [caption + r" \\", *head, r"\endfirsthead", *head, r"\endhead"]
        lines += [*(row + r" \addlinespace" for row in rows), r"\bottomrule", r"\end{longtable}", r"\endgroup"]
        return "\n".join(lines) + "\n"
    columns = "".join("r" if table.numeric(at) else "l" for at in range(len(table.columns)))
    for low in range(0, len(rows), ROWS_IN_A_FLOAT):
        lines += [r"\begin{table}[htbp]", r"\centering\small"]
        lines += [
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{columns}}}",
        ]
        lines += [*head, *rows[low : low + ROWS_IN_A_FLOAT], r"\bottomrule", r"\end{tabular}}"]
        lines += [rf"\caption{{{escape(table.title)}, continued.}}" if low else caption, r"\end{table}"]
    return "\n".join(lines) + "\n"
