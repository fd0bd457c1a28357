"""Conformance testing of a decoder, on the test vectors or on a file of the user's."""
