"""A report as text, charts and HTML."""
