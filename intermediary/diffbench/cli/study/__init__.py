"""Writes metrics and experiments as Markdown, workbooks and plots."""
