"""Runs files and jobs side by side as far as there is room, and never lets that change a verdict."""
