import logging

from tf_hrl.core.errors import showing_notes


def test_a_note_is_shown_once_and_by_the_outer_block(caplog):
    shown, logger = [], logging.getLogger("tf_hrl.some.module")
    with showing_notes(set(), lambda note: shown.append(note.getMessage())), showing_notes(set()):
        for number in (1, 2, 1):
            logger.warning("Note %d.", number)
    assert shown == ["Note 1.", "Note 2."]
    assert not caplog.messages
    seen = set()
    for _ in range(2):
        with showing_notes(seen):
            logger.warning("Again.")
    assert caplog.messages == ["Again."]
