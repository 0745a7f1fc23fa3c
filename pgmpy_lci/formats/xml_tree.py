"""An XML parser that records the line number of each element."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NoReturn
from xml.parsers import expat

from pgmpy_lci.errors import LCIError
from pgmpy_lci.formats.discrete import make_parse_error

PRINTABLE_PATTERN = r"[^\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]"  # characters that XML preserves

_ESCAPED_SPACE = "\0"  # placeholder for "&#32;", which is not padding; XML cannot contain NUL
_LEADING_WHITESPACE = re.compile(rb"\A(\xef\xbb\xbf|)(\s++)(<\?xml[^>]*+>)")


@dataclass
class Element:
    """An XML element. The tag and the attribute names are lowercase."""

    line_number: int
    tag: str
    attributes: dict[str, str]
    children: list[Element] = field(default_factory=list)
    text_chunks: list[str] = field(default_factory=list)  # excluding the text of its children

    @property
    def text(self) -> str:
        """The text without leading and trailing whitespace, except spaces written as character references."""
        return "".join(self.text_chunks).strip(" \t\r\n").replace(_ESCAPED_SPACE, " ")

    def iter_children(self, *tags: str) -> Iterator[Element]:
        return (child for child in self.children if child.tag in tags)

    def get_child(self, tag: str) -> Element:
        """Return the only child with ``tag``, or raise ``LCIError`` unless there is exactly one."""
        matches = list(self.iter_children(tag))
        if len(matches) != 1:
            raise make_parse_error(self.line_number, f"<{self.tag}> must have one <{tag}>, not {len(matches)}.")
        return matches[0]

    def get_attribute(self, name: str) -> str:
        if name not in self.attributes:
            raise make_parse_error(self.line_number, f"<{self.tag}> has no {name} attribute.")
        return self.attributes[name]


def parse_xml(content: bytes, root_tag: str) -> Element:
    """Return the root element, whose tag must equal ``root_tag``, ignoring case."""
    content = _LEADING_WHITESPACE.sub(rb"\1\3\2", content)  # moved, not stripped, to preserve line numbers
    parser = expat.ParserCreate()
    open_elements = [Element(1, "document", {})]

    def start_element(tag: str, attributes: dict[str, str]) -> None:
        if len(open_elements) == 1 and tag.lower() != root_tag.lower():
            raise make_parse_error(
                parser.CurrentLineNumber,
                f"the root element is <{tag}>, not <{root_tag}>. Check the suffix, or export the network as .bif.",
            )
        lowercase_attributes = {key.lower(): value for key, value in attributes.items()}
        element = Element(parser.CurrentLineNumber, tag.lower(), lowercase_attributes)
        open_elements[-1].children.append(element)
        open_elements.append(element)

    def append_text(text: str) -> None:
        if text == " " and content.startswith((b"&", b"\0&"), parser.CurrentByteIndex):  # the latter in UTF-16BE
            text = _ESCAPED_SPACE
        open_elements[-1].text_chunks.append(text)

    def raise_entity_error(*declaration: object) -> NoReturn:
        raise make_parse_error(
            parser.CurrentLineNumber, "the file declares an entity, which could expand without limit."
        )

    parser.StartElementHandler, parser.EndElementHandler = start_element, lambda tag: open_elements.pop()
    parser.CharacterDataHandler = append_text
    parser.EntityDeclHandler = raise_entity_error
    try:
        parser.Parse(content, True)
    except expat.ExpatError as error:
        raise make_parse_error(
            error.lineno, f"the XML is malformed, or not UTF-8: {expat.ErrorString(error.code)}."
        ) from None
    except LCIError:
        raise
    except (LookupError, ValueError) as error:  # the declared encoding is unknown or unsupported
        raise make_parse_error(1, f"{error}. Save the file as UTF-8.") from None
    return open_elements[0].children[0]
