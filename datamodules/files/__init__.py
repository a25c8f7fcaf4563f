"""Users' files: reading them, giving their arrays roles and axes, and writing them."""
