import pytest

from fpkd.terminal.tables import Interval, Spread, Table

TABLE = Table(
    ["name", "score", "gain", "unused"],
    [["=a|b_c & <i>50%", Spread(61.234, 0.5), None, None], ["007", Spread(7, None), Interval(-1, -2.5, 0.5), None]],
    ["A title"],
)
EXPECTED = {
    "csv": ["name,score,score sd,gain,gain low,gain high", "'=a|b_c & <i>50%,61.234,0.5,,,", "007,7,,-1,-2.5,0.5"],
    "markdown": [r"| =a\|b_c \& \<i\>50% | 61.23 ± 0.50 |", "| 007 ", "| -1.00 (-2.50 to +0.50) |"],
    "latex": [r"\begin{tabular}{lrr}", r"b\_c \& \ensuremath{<}i\ensuremath{>}50\% & 61.23"],
}


@pytest.mark.parametrize("form", EXPECTED)
def test_text_stays_text_and_notes_stay_out_of_the_table(form, capsys):
    TABLE.show(form)
    out, err = capsys.readouterr()
    for part in EXPECTED[form]:
        assert part in out
    assert "unused" not in out
    assert ("A title" in out, "A title" in err) == (False, True)
