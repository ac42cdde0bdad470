"""The dashboard: one set of pages, served over HTTP or written out as a static report."""
