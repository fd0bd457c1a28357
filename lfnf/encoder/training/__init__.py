"""What the models share: views, torch operations, optimisation, quantisation and targets."""
