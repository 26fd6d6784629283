"""What can be done with runs and bots besides training them."""
