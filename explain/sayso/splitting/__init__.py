"""Splits plain text into words, sentences, lines and paragraphs. It is light enough for the client."""
