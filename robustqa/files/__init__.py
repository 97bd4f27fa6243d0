"""Users' files to examples: text, tables, JSON and gold answers; splitting, the audit and downloads."""
