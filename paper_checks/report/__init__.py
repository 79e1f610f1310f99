"""What the self-contained HTML pages share: their templates, and where they may be written."""
