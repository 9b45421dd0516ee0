"""Players that follow a document's structure: Markdown, HTML and JSON, alone or within prose."""

from sayso.players.documents.blocks import Unit
from sayso.players.documents.splitter import split_document, split_json_unit

__all__ = ["Unit", "split_document", "split_json_unit"]
