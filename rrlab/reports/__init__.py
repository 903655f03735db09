"""One self-contained HTML file about a comparison, a validation or a whole capture."""
