"""The sections of `speed.py`. Each takes the device, and prints its rows."""
