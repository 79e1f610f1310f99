"""What the self-contained HTML pages share: their templates, their typesetting, and where they may be written."""
