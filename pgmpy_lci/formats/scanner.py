"""The tokenizer of the BIF and NET formats. For speed, it returns a list of names or numbers as a single string."""

import re
from functools import cache

from pgmpy_lci.errors import LCIError
from pgmpy_lci.formats.discrete import make_parse_error

_BLOCK_COMMENT_PATTERN = r"/\*.*?(?:\*/|\Z)"
_TOKEN_PATTERN = re.compile(r'\s*([^\s(){}\[\];,|="]+|\S?)')
_MAX_EXCERPT_LENGTH = 30  # characters of an unexpected token


class Scanner:
    """A cursor over ``text``, in which comments are replaced by whitespace.

    ``string_pattern`` and ``line_comment_pattern`` are regular expressions for a string literal and for the start of a
    line comment.
    """

    def __init__(self, text: str, string_pattern: str, line_comment_pattern: str) -> None:
        self._string_pattern = string_pattern
        strings_and_comments = re.compile(
            rf"({string_pattern})|{_BLOCK_COMMENT_PATTERN}|(?:{line_comment_pattern})[^\n]*", re.DOTALL
        )
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        self._text = strings_and_comments.sub(lambda match: match[1] or " " + "\n" * match[0].count("\n"), text)
        self._offset = self._counted_offset = 0
        self._line_number = 1

    @property
    def line_number(self) -> int:
        """The line number of the next token."""
        start = min(self._match_next_token().start(1), len(self._text) - 1)
        self._line_number += self._text.count("\n", self._counted_offset, start)
        self._counted_offset = max(start, self._counted_offset)
        return self._line_number

    def peek_token(self) -> str:
        """Return the next token without consuming it, or an empty string at the end of the text."""
        return self._match_next_token()[1]

    def accept_token(self, token: str) -> bool:
        """Consume the next token and return True if it equals ``token``. Otherwise return False."""
        match = self._match_next_token()
        if match[1] == token:
            self._offset = match.end()
        return match[1] == token

    def expect_token(self, *tokens: str) -> str:
        """Consume and return the next token, or raise ``LCIError`` if it is not one of ``tokens``."""
        match = self._match_next_token()
        if match[1] not in tokens:
            raise self.make_unexpected_token_error(" or ".join(map(repr, tokens)))
        self._offset = match.end()
        return match[1]

    def read_name(self) -> str:
        """Consume and return the next token, or raise ``LCIError`` if it is not a name."""
        token = self.peek_token()
        if not token or token in '(){}[];,|="':
            raise self.make_unexpected_token_error("a name")
        return self.expect_token(token)

    def read_until(self, delimiters: str) -> str:
        """Consume and return the text before the first character in ``delimiters`` that is outside a string literal."""
        match = _compile_until_pattern(delimiters, self._string_pattern).match(self._text, self._offset)
        assert match is not None  # the pattern also matches the empty string
        self._offset = match.end()
        return match[0]

    def read_through(self, delimiter: str) -> str:
        """Return the text before ``delimiter``, and consume both."""
        line_number, text = self.line_number, self.read_until(delimiter)
        if not self.accept_token(delimiter):
            raise make_parse_error(line_number, f"the file ends before the expected {delimiter!r}.")
        return text

    def split_names(self, text: str) -> list[str]:
        """Split ``text`` at whitespace and commas outside quoted names, and unquote those names."""
        tokens = re.findall(rf'{self._string_pattern}|[^\s,"]+', text, re.DOTALL)
        return [token[1:-1].replace('\\"', '"') if token[0] == '"' else token for token in tokens]

    def make_unexpected_token_error(self, expected: str) -> LCIError:
        token = self.peek_token()
        actual = repr(token[:_MAX_EXCERPT_LENGTH]) if token else "the end of the file"
        return make_parse_error(self.line_number, f"expected {expected}, not {actual}.")

    def _match_next_token(self) -> re.Match[str]:
        match = _TOKEN_PATTERN.match(self._text, self._offset)
        assert match is not None  # the pattern also matches the empty string
        return match


@cache
def _compile_until_pattern(delimiters: str, string_pattern: str) -> re.Pattern[str]:
    """Return a pattern that matches up to the first character in ``delimiters`` outside a string literal."""
    return re.compile(rf'(?:[^{re.escape(delimiters)}"]++|{string_pattern}|")*+', re.DOTALL)
