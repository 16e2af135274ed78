import pytest
from hypothesis import given
from hypothesis import strategies as st

from tf_hrl.config.reading import read_config
from tf_hrl.core.errors import UsageError


@pytest.mark.parametrize(
    ("line", "found"),
    [
        ("A.x = \u2018CartPole-v1\u2019", "7 of this line is U+2018 (left single"),
        ("A.x = \u201ca\u201d", "7 of this line is U+201C"),
        ("A.x = 'a\u2019", "9 of this line is U+2019"),
        ("A.x = \u00aba\u00bb", "7 of this line is U+00AB"),
        ("A.x\u00a0= 1", "4 of this line is U+00A0 (no-break space)"),
        ("A.x = 10\u202f000", "9 of this line is U+202F"),
        ("\ufeffA.x = 1", "1 of this line is U+FEFF"),
        ("A.x = [1,\u200b 2]", "10 of this line is U+200B (zero width space)"),
        ("A.dis\u00adcount = 1", "6 of this line is U+00AD"),
        ("A.x = 1\x00", "8 of this line is U+0000"),
        ("A.x = 1\u2028A.y = 2", "8 of this line is U+2028"),
        ("A.x = \u22121", "7 of this line is U+2212 (minus sign)"),
        ("A.x = 1e\u20134", "9 of this line is U+2013"),
        ("A.x \uff1d 1", "5 of this line is U+FF1D"),
        ("A.x = \uff11", "7 of this line is U+FF11"),
        ("A.x = 10\u00b2", "9 of this line is U+00B2"),
    ],
)
def test_a_look_alike_is_named_with_its_line_and_place(tmp_path, line, found):
    path = tmp_path / "a.gin"
    path.write_text(f"# it's \u201cfine\u201d here\nA.y = '''\n\u00a0'''\n{line}\n", "utf-8")
    for files, params, where in (([path], [], "a.gin, line 4"), ([], [line], "--gin_param")):
        with pytest.raises(UsageError) as caught:
            read_config(files, params)
        assert all(
            part in str(caught.value)
            for part in (f"Character {found}", "Type the line again", where)
        )


@given(st.text('\u2018\u2019\u201c\u00a0\u200b\u2212 #"a'))
def test_strings_and_comments_keep_theirs(text):
    line = f"A.gr\u00f6\u00dfe = ['\\'{text}', '']  # {text}"
    assert read_config([], [line]).value("A.gr\u00f6\u00dfe") == [f"'{text}", ""]
