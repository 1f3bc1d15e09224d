"""What is to be minimised: the box, the objective and its constraints."""
