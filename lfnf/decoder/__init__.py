"""Opening .lfnf files and rendering their pixels."""
