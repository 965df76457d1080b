"""From files to rows: one class for each format, all behind `TableFile`."""
