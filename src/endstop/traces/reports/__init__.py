"""An audit, as totals, JSON, JUnit XML and one HTML page. Each takes runs one at a time, in bounded memory."""
