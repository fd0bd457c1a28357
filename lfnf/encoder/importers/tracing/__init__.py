"""From the tensor operations of any network to a ray program."""
