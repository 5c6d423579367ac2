from gpulane.engines.detect import new_manifest
from gpulane.model.attempts import Note
from gpulane.results.attempts import AttemptWriter, read_attempt


def test_text_that_is_not_unicode_is_still_recorded(tmp_path):
    writer = AttemptWriter(tmp_path, new_manifest("run", "plan", "job", None))
    writer.append(Note(text="caf\udce9 é"))
    writer.end()
    attempt = read_attempt(writer.path)
    assert (attempt.records, attempt.damage) == ((Note(text="caf? é"),), None)
