"""Files to launches and back: the manifest, the dump, the log, rrlab's JSON files, and PTX wherever it is kept."""
