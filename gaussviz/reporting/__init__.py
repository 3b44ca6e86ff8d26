"""Number formats, tables and the HTML report."""
