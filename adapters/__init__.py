"""Conversion, placement and prefetch for each framework. No ordering logic lives here."""
