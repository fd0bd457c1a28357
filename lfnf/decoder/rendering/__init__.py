"""Planning a request and running it on a back end, whichever one that is."""
