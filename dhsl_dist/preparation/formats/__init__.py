"""One small class for each file format, all behind `TableFile`."""
