"""The one line in which `dp` reports an error."""

from dpaot.cli.messages import describe


def test_an_error_without_words_is_out_of_memory_only_if_it_is():
    assert describe(MemoryError()) == "out of memory"
    assert describe(NotImplementedError()).startswith("NotImplementedError, with no message")
