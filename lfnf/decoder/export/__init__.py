"""Converting a file to a form that renders without lfnf."""
