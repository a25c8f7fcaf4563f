"""The models that identification fits: their elements, and how they are marched through time."""
