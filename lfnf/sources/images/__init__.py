"""Single images: their codecs, and the layouts that hold a whole light field in one."""
