"""From a Markdown, HTML, PDF, Word, table or source file to a document's text."""
